#include "generate/layer_memory.hpp"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "longhaul/base/error.hpp"
#include "longhaul/nn/sinks.hpp"

namespace longhaul::generate {
namespace {

using at::Tensor;

// A new cache that starts with the last `kept` of the `length` tokens in `cache`.
Tensor with_room(const Tensor& cache, int64_t length, int64_t kept, const Tensor& added) {
  const int64_t needed = kept + added.size(0);
  Tensor larger = added.new_empty({needed + needed / 2, added.size(1), added.size(2)});
  if (kept > 0) larger.narrow(0, 0, kept).copy_(cache.narrow(0, length - kept, kept));
  return larger;
}

// Returns the queries with all the keys and values that the memory then has.
kernels::Qkv remember(const kernels::Qkv& added, int64_t window, LayerMemory& memory) {
  const int64_t count = added.q.size(0);
  if (!memory.keys.defined() || memory.keys.size(0) < memory.length + count) {
    const int64_t in_sight = window > 0 ? std::min(memory.length, window - 1) : memory.length;
    memory.keys = with_room(memory.keys, memory.length, in_sight, added.k);
    memory.values = with_room(memory.values, memory.length, in_sight, added.v);
    memory.length = in_sight;
  }
  memory.keys.narrow(0, memory.length, count).copy_(added.k);
  memory.values.narrow(0, memory.length, count).copy_(added.v);
  memory.length += count;
  return {added.q, memory.keys.narrow(0, 0, memory.length), memory.values.narrow(0, 0, memory.length)};
}

}  // namespace

Tensor CachedAttention::forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options,
                                nn::AttentionSaved& /*saved*/) {
  const auto span_of = [&](const Tensor& heads) {
    return nn::upload_segments(device_, {static_cast<int32_t>(heads.size(0))});
  };
  std::vector<Tensor> outputs;
  outputs.reserve(memories_.size());
  for (const auto& [memory, own] : memories_) {
    const kernels::Qkv all = remember({own.of(qkv.q), own.of(qkv.k), own.of(qkv.v)}, options.window, *memory);
    const kernels::Attended result =
        device_.kernels().attention(all, {span_of(all.q), span_of(all.k), true, options.window});
    nn::add_sinks(result, options);
    outputs.push_back(result.out);
  }
  return at::cat(outputs);
}

kernels::Qkv CachedAttention::backward(const Tensor& /*grad_out*/, const nn::AttentionOptions& /*options*/,
                                       const nn::AttentionSaved& /*saved*/) {
  fail("cached attention has no backward pass");
}

Tensor RecurrentState::forward(const nn::DeltaNetLayer& layer, const kernels::DeltaTokens& placed,
                               nn::DeltaNetLinks& /*links*/) {
  const kernels::DeltaHeads& heads = layer.heads;
  const int64_t past = layer.taps.size(0) - 1;
  std::vector<Tensor> outputs;
  outputs.reserve(memories_.size());
  for (const auto& [memory, own] : memories_) {
    const Tensor qkv = own.of(placed.qkv), gates = own.of(placed.gates);
    if (!memory->states.defined()) {
      memory->history = qkv.new_zeros({1, past, heads.channels()});
      memory->states = gates.new_zeros({1, heads.value_heads, heads.key_size, heads.value_size});
    }
    const kernels::DeltaSpans span({static_cast<int32_t>(own.count)}, device_);
    const Tensor convolved = device_.kernels().convolve(qkv, {layer.taps, memory->history}, heads, span);
    const int64_t added = std::min(own.count, past);
    memory->history = at::cat({memory->history.slice(1, added), qkv.slice(0, own.count - added).unsqueeze(0)}, 1);
    outputs.push_back(device_.kernels().delta_rule({convolved, gates}, heads, span, memory->states));
  }
  return at::cat(outputs);
}

kernels::DeltaTokens RecurrentState::backward(const nn::DeltaNetLayer& /*layer*/, Tensor /*grad_out*/,
                                              kernels::DeltaTokens /*placed*/, const nn::DeltaNetLinks& /*links*/) {
  fail("a recurrent state has no backward pass");
}

}  // namespace longhaul::generate

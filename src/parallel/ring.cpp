#include "longhaul/parallel/ring.hpp"

#include <algorithm>
#include <limits>

#include "longhaul/kernels/attention_merge.hpp"
#include "longhaul/nn/sinks.hpp"

#include "parallel/packed_kv.hpp"

namespace longhaul::parallel {
namespace {

using kernels::Attended;

Tensor half_of(const Tensor& tensor, int half, int64_t dimension = 0) { return tensor.chunk(2, dimension)[half]; }
Attended half_of(const Attended& whole, int half) { return {half_of(whole.out, half), half_of(whole.lse, half, 1)}; }

Qkv operands(const Tensor& q, const Tensor& kv, const RingBlock& block) {
  return unpack_kv(half_of(q, block.query_half), half_of(kv, block.key_half));
}

}  // namespace

Ring::Ring(comm::Group& group, const kernels::Device& device, const std::vector<int32_t>& spans,
           const std::vector<int32_t>& shared)
    : group_(group), device_(device), spans_(spans), shared_(shared), chunks_(nn::upload_segments(device, spans)) {
  for (size_t index = 0; index < spans.size(); ++index) {
    const int64_t length = int64_t{2} * group.size() * spans[index] + (shared.empty() ? 0 : shared[index]);
    longest_document_ = std::max(longest_document_, length);
  }
  for (int source = 0; source < group.size() && !shared.empty(); ++source) {
    const PromptBlock block = plan_prompt_block(spans, shared, source, group.size());
    if (!block.keys.empty()) prompt_stops_.try_emplace(source, device, block);
  }
}

const Halo* Ring::halo_for(int64_t window) {
  if (window == 0 || window >= longest_document_) return nullptr;
  return &halos_.try_emplace(window, group_, device_, spans_, shared_, window).first->second;
}

comm::Pending Ring::pass_on(const Tensor& sent, const Tensor& received) {
  const int ranks = group_.size();
  return group_.exchange({{(group_.rank() + 1) % ranks, sent}}, {{(group_.rank() + ranks - 1) % ranks, received}});
}

void Ring::circle(const Qkv& qkv, const std::function<void(int, const Tensor&)>& visit) {
  const int ranks = group_.size();
  Tensor present = pack_kv(qkv), next = present.new_empty(present.sizes());
  for (int stop = 0; stop < ranks; ++stop) {
    comm::Pending arrival = stop + 1 < ranks ? pass_on(present, next) : comm::Pending();
    visit((group_.rank() + ranks - stop) % ranks, present);
    arrival.wait();
    std::swap(present, next);
  }
}

Attended Ring::attend(const Qkv& qkv) {
  const Tensor& q = qkv.q;
  const at::ScalarType wide = kernels::wide(q.scalar_type());
  const Attended total{q.new_zeros(q.sizes(), wide),
                       q.new_full({q.size(1), q.size(0)}, -std::numeric_limits<double>::infinity(), wide)};
  circle(qkv, [&](int source, const Tensor& kv) {
    for (const RingBlock& block : ring_blocks(group_.rank(), source)) {
      kernels::merge_attended(half_of(total, block.query_half),
                              device_.kernels().attention(operands(q, kv, block), {chunks_, chunks_, block.causal}));
    }
    if (prompt_stops_.contains(source)) prompt_stops_.at(source).merge_into(total, unpack_kv(q, kv));
  });
  return {total.out.to(q.scalar_type()), total.lse};
}

Tensor Ring::forward(const Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& saved) {
  saved.qkv = qkv;
  if (!saved.result.out.defined()) {
    const Halo* halo = halo_for(options.window);
    saved.result = halo != nullptr ? halo->forward(qkv) : attend(qkv);
    nn::add_sinks(saved.result, options);
  }
  return saved.result.out;
}

// The gradient of some keys follows them round the ring one stop behind, gathering each rank's part, and ends at home.
Qkv Ring::backward(const Tensor& grad_out, const nn::AttentionOptions& options, const nn::AttentionSaved& saved) {
  nn::add_sink_gradients(grad_out, saved.result, options);
  if (const Halo* halo = halo_for(options.window)) return halo->backward(grad_out, saved);
  const Tensor& q = saved.qkv.q;
  const at::ScalarType type = q.scalar_type(), wide = kernels::wide(type);
  const Tensor grad_q = q.new_zeros(q.sizes(), wide);
  Tensor arrived;
  comm::Pending arrival;
  circle(saved.qkv, [&](int source, const Tensor& kv) {
    const Tensor grad_kv = kv.new_zeros(kv.sizes(), wide);
    for (const RingBlock& block : ring_blocks(group_.rank(), source)) {
      const Qkv part = device_.kernels().attention_backward(half_of(grad_out, block.query_half), operands(q, kv, block),
                                                            half_of(saved.result, block.query_half),
                                                            {chunks_, chunks_, block.causal});
      const Qkv into = operands(grad_q, grad_kv, block);
      into.q.add_(part.q);
      into.k.add_(part.k);
      into.v.add_(part.v);
    }
    if (prompt_stops_.contains(source)) {
      prompt_stops_.at(source).add_gradients(unpack_kv(grad_q, grad_kv), grad_out, unpack_kv(q, kv), saved.result);
    }
    arrival.wait();
    if (arrived.defined()) {
      grad_kv.add_(arrived);
    } else {
      arrived = grad_kv.new_empty(grad_kv.sizes());
    }
    arrival = pass_on(grad_kv, arrived);
  });
  arrival.wait();
  return unpack_kv(grad_q.to(type), arrived.to(type));
}

}  // namespace longhaul::parallel

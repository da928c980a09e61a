#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/cuda/cuda_kernels.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// The operators put spans on a grid axis that ends at 65,535, and the backward allocates 128 float32 tokens of query
// gradient for each span. More spans than this take several calls.
constexpr int64_t kSpansPerCall = 1024;

// Spans `first` to `end` of one side, counted from their own first token.
struct Spans {
  Spans(const Segments& all, int64_t first, int64_t end)
      : begin(all.offsets[first]),
        tokens(all.offsets[end] - begin),
        offsets(all.device_offsets.slice(0, first, end + 1)) {
    if (begin > 0) offsets = offsets.sub(begin);
    for (int64_t span = first; span < end; ++span) {
      longest = std::max<int64_t>(longest, all.offsets[span + 1] - all.offsets[span]);
    }
  }

  // The operators read 16 bytes at a time without checking addresses or strides.
  Tensor of(const Tensor& heads) const {
    const Tensor part = heads.narrow(0, begin, tokens);
    const bool aligned = reinterpret_cast<uintptr_t>(part.data_ptr()) % 16 == 0 && part.stride(0) % 8 == 0;
    return aligned ? part : part.clone(at::MemoryFormat::Contiguous);
  }

  int64_t begin, tokens;
  Tensor offsets;
  // An upper bound serves. Told that it is 1, the forward takes a path for decoding whose log-sum-exp is laid out
  // otherwise.
  int64_t longest = 2;
};

template <class Visit>
void for_each_call(const AttentionMask& mask, const Visit& visit) {
  const int64_t spans = std::ssize(mask.queries.offsets) - 1;
  for (int64_t first = 0; first < spans; first += kSpansPerCall) {
    const int64_t end = std::min(first + kSpansPerCall, spans);
    visit(Spans(mask.queries, first, end), Spans(mask.keys, first, end));
  }
}

// The operators count the keys before a query's own; causality sets the other side.
std::optional<int64_t> keys_before(const AttentionMask& mask, const Spans& keys) {
  if (!mask.causal || mask.window == 0 || mask.window >= keys.longest) return std::nullopt;
  return mask.window - 1;
}

Tensor join(const std::vector<Tensor>& parts, int64_t dimension) {
  return parts.size() == 1 ? parts[0] : at::cat(parts, dimension);
}

}  // namespace

bool CudaKernels::flashes(const Qkv& qkv) const {
  const int64_t head_size = qkv.q.size(2);
  return fuses(qkv.q) && qkv.q.scalar_type() == at::kBFloat16 && qkv.q.numel() > 0 && head_size % 8 == 0 &&
         head_size <= 256;
}

Attended CudaKernels::attention(const Qkv& qkv, const AttentionMask& mask) const {
  if (!flashes(qkv)) return ReferenceKernels::attention(qkv, mask);
  std::vector<Tensor> out, lse;
  for_each_call(mask, [&](const Spans& queries, const Spans& keys) {
    const auto results = at::_flash_attention_forward(
        queries.of(qkv.q), keys.of(qkv.k), keys.of(qkv.v), queries.offsets, keys.offsets, queries.longest, keys.longest,
        /*dropout_p=*/0, mask.causal, /*return_debug_mask=*/false, /*scale=*/std::nullopt, keys_before(mask, keys));
    out.push_back(std::get<0>(results));
    lse.push_back(std::get<1>(results));
  });
  return {join(out, 0), join(lse, 1)};
}

Qkv CudaKernels::attention_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                    const AttentionMask& mask) const {
  if (!flashes(qkv)) return ReferenceKernels::attention_backward(grad_out, qkv, result, mask);
  const Tensor random_state = qkv.q.new_empty({2}, at::kUInt64);  // read only with dropout
  std::vector<Tensor> grad_q, grad_k, grad_v;
  for_each_call(mask, [&](const Spans& queries, const Spans& keys) {
    const Tensor lse = result.lse.narrow(1, queries.begin, queries.tokens).contiguous();  // its strides are ignored
    const auto [q, k, v] = at::_flash_attention_backward(
        queries.of(grad_out), queries.of(qkv.q), keys.of(qkv.k), keys.of(qkv.v), queries.of(result.out), lse,
        queries.offsets, keys.offsets, queries.longest, keys.longest, /*dropout_p=*/0, mask.causal, random_state,
        /*unused=*/random_state, /*scale=*/std::nullopt, keys_before(mask, keys));
    grad_q.push_back(q);
    grad_k.push_back(k);
    grad_v.push_back(v);
  });
  return {join(grad_q, 0), join(grad_k, 0), join(grad_v, 0)};
}

}  // namespace longhaul::kernels::nvidia

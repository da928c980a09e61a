#include "kernels/cuda/flash_attention.hpp"

#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>

#include <algorithm>
#include <optional>

namespace longhaul::kernels::nvidia {
namespace {

// A call's spans on one side, counted from its own first token.
struct Spans {
  Spans(const Segments& all, const AttentionCall& call, const Tokens& tokens)
      : offsets(all.device_offsets.slice(0, call.first_span, call.end_span + 1)) {
    const int64_t begin = tokens.begin, end = begin + tokens.count;
    if (all.offsets[call.first_span] < begin || all.offsets[call.end_span] > end) offsets = offsets.clamp(begin, end);
    if (begin > 0) offsets = offsets.sub(begin);
    for (int64_t span = call.first_span; span < call.end_span; ++span) {
      longest = std::max(longest, std::min<int64_t>(all.offsets[span + 1] - all.offsets[span], tokens.count));
    }
  }

  Tensor offsets;
  // An upper bound serves. Told that it is 1, the forward takes a path for decoding whose log-sum-exp is laid out
  // otherwise.
  int64_t longest = 2;
};

// The operators count the keys before a query's own; causality sets the other side.
std::optional<int64_t> keys_before(const AttentionMask& mask, const Spans& keys) {
  if (!mask.causal || mask.window == 0 || mask.window >= keys.longest) return std::nullopt;
  return mask.window - 1;
}

}  // namespace

bool flash_takes(const Qkv& qkv) {
  const int64_t head_size = qkv.q.size(2);
  return qkv.q.scalar_type() == at::kBFloat16 && qkv.q.numel() > 0 && head_size % 8 == 0 &&
         head_size <= kLargestFlashHead;
}

Attended flash_forward(const Qkv& qkv, const AttentionMask& mask, const AttentionCall& call) {
  const Spans queries(mask.queries, call, call.queries), keys(mask.keys, call, call.keys);
  const auto results = at::_flash_attention_forward(
      qkv.q, qkv.k, qkv.v, queries.offsets, keys.offsets, queries.longest, keys.longest, /*dropout_p=*/0, mask.causal,
      /*return_debug_mask=*/false, /*scale=*/std::nullopt, keys_before(mask, keys));
  return {std::get<0>(results), std::get<1>(results)};
}

Qkv flash_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result, const AttentionMask& mask,
                   const AttentionCall& call) {
  const Spans queries(mask.queries, call, call.queries), keys(mask.keys, call, call.keys);
  const Tensor random_state = qkv.q.new_empty({2}, at::kUInt64);  // read only with dropout
  const Tensor lse = result.lse.contiguous();                     // its strides are ignored
  const auto [q, k, v] = at::_flash_attention_backward(
      grad_out, qkv.q, qkv.k, qkv.v, result.out, lse, queries.offsets, keys.offsets, queries.longest, keys.longest,
      /*dropout_p=*/0, mask.causal, random_state, /*unused=*/random_state, /*scale=*/std::nullopt,
      keys_before(mask, keys));
  return {q, k, v};
}

}  // namespace longhaul::kernels::nvidia

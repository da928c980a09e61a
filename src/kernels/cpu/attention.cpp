// Float32 attention is our own. Other types take ATen's flash attention, which knows one dense block, lines a causal
// mask up at the top left, and has no window. A square causal span or an unmasked one goes to it whole; any other in
// low tiles, each with its own small mask.
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include "kernels/attention_tiles.hpp"
#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/profiled.hpp"

namespace longhaul::kernels {
namespace {

constexpr int64_t kMaskedTileHeight = 256;

bool needs_bias(const Tile& tile) { return tile.causal && (tile.window > 0 || tile.queries != tile.keys); }

std::vector<Tile> flash_tiles(const AttentionMask& mask) {
  return cut_into_tiles(mask, [](const Tile& span) { return needs_bias(span) ? kMaskedTileHeight : span.queries; });
}

Tensor batched(const Tensor& heads) { return heads.transpose(0, 1).unsqueeze(0); }  // [T,H,D] to [1,H,T,D]
Tensor unbatched(const Tensor& heads) { return heads.squeeze(0).transpose(0, 1); }

std::optional<Tensor> bias_of(const Tile& tile, const Qkv& qkv) {
  return needs_bias(tile) ? std::optional(tile.bias(qkv.q.options())) : std::nullopt;
}

Attended forward(const Tile& tile, const Qkv& qkv) {
  const auto [out, lse] = at::_scaled_dot_product_flash_attention_for_cpu(
      batched(qkv.q), batched(qkv.k), batched(qkv.v), 0, tile.causal && !needs_bias(tile), bias_of(tile, qkv));
  return {unbatched(out), lse.squeeze(0)};
}

Qkv backward(const Tile& tile, const Tensor& grad_out, const Qkv& qkv, const Attended& result) {
  const auto [q, k, v] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
      batched(grad_out), batched(qkv.q), batched(qkv.k), batched(qkv.v), batched(result.out), result.lse.unsqueeze(0),
      0, tile.causal && !needs_bias(tile), bias_of(tile, qkv));
  return {unbatched(q), unbatched(k), unbatched(v)};
}

simd::Heads heads_of(const Tensor& heads) { return {heads.data_ptr<float>(), heads.stride(0)}; }

simd::Attention call_of(const Qkv& qkv, const AttentionMask& mask, const Attended& result) {
  const Tensor& lse = result.lse;
  return {qkv.q.size(1) / qkv.k.size(1),
          qkv.q.size(2),
          mask.causal,
          mask.window,
          heads_of(qkv.q),
          heads_of(qkv.k),
          heads_of(qkv.v),
          heads_of(result.out),
          {lse.data_ptr<float>(), lse.size(0), lse.size(1), lse.stride(0), lse.stride(1)}};
}

// Copies only a tensor whose heads do not lie side by side.
Tensor dense_heads(const Tensor& heads) {
  return heads.stride(2) == 1 && heads.stride(1) == heads.size(2) ? heads : heads.contiguous();
}

Qkv dense_heads(const Qkv& qkv) { return {dense_heads(qkv.q), dense_heads(qkv.k), dense_heads(qkv.v)}; }

}  // namespace

Attended CpuKernels::attention(const Qkv& qkv, const AttentionMask& mask) const {
  const Profiled profiled(__func__);
  const Tensor& q = qkv.q;
  if (q.scalar_type() != at::kFloat) return attend_tiles(flash_tiles(mask), qkv, forward);
  Attended result{q.new_empty(q.sizes()), q.new_empty({q.size(1), q.size(0)})};
  blocked::attend(routines_, call_of(dense_heads(qkv), mask, result),
                  {mask.queries.offsets, mask.keys.offsets, qkv.k.size(1)});
  return result;
}

Qkv CpuKernels::attention_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                   const AttentionMask& mask) const {
  const Profiled profiled(__func__);
  if (qkv.q.scalar_type() != at::kFloat) {
    return attend_tiles_backward(flash_tiles(mask), grad_out, qkv, result, backward);
  }
  const Qkv inputs = dense_heads(qkv);
  const Tensor out = dense_heads(result.out), upstream = dense_heads(grad_out);
  Qkv grads{qkv.q.new_empty(qkv.q.sizes()), qkv.k.new_zeros(qkv.k.sizes()), qkv.v.new_zeros(qkv.v.sizes())};
  simd::Attention call = call_of(inputs, mask, {out, result.lse});
  call.grad_out = heads_of(upstream);
  call.grad_q = heads_of(grads.q);
  call.grad_k = heads_of(grads.k);
  call.grad_v = heads_of(grads.v);
  blocked::attend_backward(routines_, call, {mask.queries.offsets, mask.keys.offsets, qkv.k.size(1)});
  return grads;
}

}  // namespace longhaul::kernels

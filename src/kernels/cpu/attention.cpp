// ATen's CPU flash attention takes one dense block, lines a causal mask up at the top left, and has no window. A square
// causal span or an unmasked one goes to it whole; any other in low tiles, each with its own small mask.
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include "kernels/attention_tiles.hpp"
#include "kernels/cpu/kernels.hpp"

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

}  // namespace

Attended CpuKernels::attention(const Qkv& qkv, const AttentionMask& mask) const {
  return attend_tiles(flash_tiles(mask), qkv, forward);
}

Qkv CpuKernels::attention_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                   const AttentionMask& mask) const {
  return attend_tiles_backward(flash_tiles(mask), grad_out, qkv, result, backward);
}

}  // namespace longhaul::kernels

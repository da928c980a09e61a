#include "longhaul/nn/context.hpp"

#include <ATen/ops/tensor.h>

#include <algorithm>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::nn {

LocalAttention::LocalAttention(const kernels::Device& device, const std::vector<int32_t>& lengths)
    : kernels_(device.kernels()), documents_(upload_segments(device, lengths)) {}

Tensor LocalAttention::forward(const kernels::Qkv& qkv, int64_t window, AttentionSaved& saved) {
  saved.qkv = qkv;
  if (!saved.result.out.defined()) saved.result = kernels_.attention(qkv, {documents_, documents_, true, window});
  return saved.result.out;
}

kernels::Qkv LocalAttention::backward(const Tensor& grad_out, int64_t window, const AttentionSaved& saved) {
  return kernels_.attention_backward(grad_out, saved.qkv, saved.result, {documents_, documents_, true, window});
}

kernels::Segments upload_segments(const kernels::Device& device, const std::vector<int32_t>& lengths) {
  kernels::Segments segments{{0}, {}, std::ranges::max(lengths)};
  for (const int32_t length : lengths) segments.offsets.push_back(segments.offsets.back() + length);
  segments.device_offsets = device.upload(at::tensor(segments.offsets, at::kInt));
  return segments;
}

Tensor upload_indices(const kernels::Device& device, const std::vector<int64_t>& indices) {
  return device.upload(at::tensor(indices, at::kLong));
}

MicroBatch::MicroBatch(const TokenShard& shard, const RopeConfig& rope, const kernels::Device& device,
                       at::ScalarType type)
    : tokens(upload_indices(device, shard.tokens)),
      labelled(upload_indices(device, shard.labelled)),
      targets(upload_indices(device, shard.targets)),
      weights(device.upload(at::tensor(shard.weights, at::kFloat)).to(kernels::wide(type))) {
  const Tensor frequencies = device.upload(at::tensor(rope.frequencies, at::kFloat)).to(kernels::wide(type));
  const Tensor angles = upload_indices(device, shard.positions).to(kernels::wide(type)).outer(frequencies);
  cos = angles.cos().mul_(rope.amplitude);
  sin = angles.sin_().mul_(rope.amplitude);
  if (!shard.keys.empty()) dropout_keys = upload_indices(device, shard.keys);
}

std::vector<TokenTile> token_tiles(int64_t tokens, int64_t most) {
  std::vector<TokenTile> tiles;
  for (int64_t left = divide_up(tokens, most), first = 0; left > 0; --left) {
    tiles.push_back({first, divide_up(tokens - first, left)});
    first += tiles.back().count;
  }
  return tiles;
}

}  // namespace longhaul::nn

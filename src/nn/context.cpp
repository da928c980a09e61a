#include "longhaul/nn/context.hpp"

#include <ATen/ops/tensor.h>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/nn/sinks.hpp"

namespace longhaul::nn {
namespace {

MicroBatch::Turns turns_of(const RopeSpec& rope, const TokenShard& shard, const kernels::Device& device,
                           at::ScalarType type) {
  const auto upload = [&](const std::vector<float>& values) {
    return device.upload(at::tensor(values, at::kFloat)).to(type);
  };
  const Tensor positions = upload_indices(device, shard.positions);
  Tensor frequencies = upload(rope.frequencies);
  if (!rope.long_frequencies.empty()) {
    const Tensor is_long = device.upload(at::tensor(shard.document_lengths, at::kInt)).gt(rope.original_length);
    frequencies = upload(rope.long_frequencies).where(is_long.unsqueeze(1), frequencies);
  }
  Tensor by_frequency = positions.to(type).unsqueeze(1);
  if (!rope.axes.empty() && !shard.axis_positions.empty()) {
    const Tensor by_axis = upload_indices(device, shard.axis_positions).view({-1, 3}).to(type);
    by_frequency = by_axis.index_select(1, upload_indices(device, rope.axes));
  }
  const Tensor angles = by_frequency.mul(frequencies);
  MicroBatch::Turns turns{.cos = angles.cos().mul_(rope.amplitude), .sin = angles.sin_().mul_(rope.amplitude)};
  if (rope.query_growth != 0) {
    turns.query_scales = positions.div(rope.original_length, "floor").to(type).log1p_().mul_(rope.query_growth).add_(1);
  }
  return turns;
}

}  // namespace

LocalAttention::LocalAttention(const kernels::Device& device, const std::vector<int32_t>& lengths)
    : kernels_(device.kernels()), documents_(upload_segments(device, lengths)) {}

Tensor LocalAttention::forward(const kernels::Qkv& qkv, const AttentionOptions& options, AttentionSaved& saved) {
  saved.qkv = qkv;
  if (!saved.result.out.defined()) {
    saved.result = kernels_.attention(qkv, {documents_, documents_, true, options.window});
    add_sinks(saved.result, options);
  }
  return saved.result.out;
}

kernels::Qkv LocalAttention::backward(const Tensor& grad_out, const AttentionOptions& options,
                                      const AttentionSaved& saved) {
  add_sink_gradients(grad_out, saved.result, options);
  return kernels_.attention_backward(grad_out, saved.qkv, saved.result, {documents_, documents_, true, options.window});
}

kernels::Segments upload_segments(const kernels::Device& device, const std::vector<int32_t>& lengths) {
  kernels::Segments segments{.offsets = {0}};
  for (const int32_t length : lengths) segments.offsets.push_back(segments.offsets.back() + length);
  segments.device_offsets = device.upload(at::tensor(segments.offsets, at::kInt));
  return segments;
}

Tensor upload_indices(const kernels::Device& device, const std::vector<int64_t>& indices) {
  return device.upload(at::tensor(indices, at::kLong));
}

MicroBatch::MicroBatch(const TokenShard& shard, const std::vector<RopeSpec>& specs, const kernels::Device& device,
                       at::ScalarType type)
    : tokens(upload_indices(device, shard.tokens)),
      labelled(upload_indices(device, shard.labelled)),
      targets(upload_indices(device, shard.targets)),
      weights(device.upload(at::tensor(shard.weights, at::kFloat)).to(kernels::wide(type))),
      documents(upload_indices(device, shard.documents)) {
  for (const RopeSpec& rope : specs) ropes.push_back(turns_of(rope, shard, device, kernels::wide(type)));
  if (!shard.keys.empty()) dropout_keys = upload_indices(device, shard.keys);
}

const Tensor& Carried::layer_input_gradients() {
  if (!grad_layer_inputs.defined()) grad_layer_inputs = layer_inputs.new_zeros(layer_inputs.sizes());
  return grad_layer_inputs;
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

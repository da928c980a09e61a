#include "generate/sight.hpp"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "longhaul/generate/predictor.hpp"
#include "longhaul/nn/read_params.hpp"

namespace longhaul::generate {

Sight::Sight(const ModelSpec& model, const weights::Source& weights, const kernels::Device& device, at::ScalarType type,
             const std::vector<int32_t>& prompt, const std::vector<Picture>& pictures, const PatchSource& patches)
    : device_(device) {
  const std::vector<Row> rows{{.tokens = prompt,
                               .labels = std::vector(prompt.size(), kNoLabel),
                               .document_lengths = {static_cast<int32_t>(prompt.size())},
                               .pictures = pictures}};
  const TokenShard shard =
      shard_with_pictures(rows, {}, 0, [&](int rank) { return shard_tokens(rows, {}, rank, 1); }, patches);
  places_ = shard.pictures->places;
  axis_positions_ = shard.axis_positions;

  const TowerSpec& tower = *model.tower;
  const TowerParams declared(tower);
  const auto steps = nn::tower_steps(tower, declared, type);
  std::vector<nn::Params> params;
  params.reserve(steps.size());
  for (const UnitSpec& unit : declared.units) {
    params.push_back(nn::read_params(unit, weights.of_parts(), device.place(), type));
  }

  // A tower's steps use only the kernels of a context.
  const nn::TensorSplit whole;
  nn::LocalAttention attention(device, shard.spans);
  nn::LocalDeltaNet delta_net(device, shard.spans);
  const nn::MicroBatch batch(shard, {}, device, type);
  nn::Carried carried;
  const nn::Context context{device.kernels(), whole, attention, delta_net, batch, carried};

  std::vector<std::vector<at::Tensor>> parts(tower.aligners.size());
  for (const auto& tiles : shard.pictures->batches(Predictor::kTokensAtOnce)) {
    nn::TowerFlow flow{.batch = {tower, *shard.pictures, tiles, device, type}};
    for (size_t unit = 0; unit < steps.size(); ++unit) {
      nn::Tape unused(Keep::input);
      steps[unit]->forward(context, params[unit], flow, unused);
    }
    for (size_t aligner = 0; aligner < parts.size(); ++aligner) parts[aligner].push_back(flow.ends[aligner]);
  }
  for (const std::vector<at::Tensor>& own : parts) made_.push_back(at::cat(own));
}

nn::PictureTokens Sight::show(TokenShard& shard) const {
  const int64_t last = std::ssize(axis_positions_) / 3 - 1;  // of the prompt; it ends in text, from which more goes on
  for (const int64_t position : shard.positions) {
    for (int64_t axis = 0; axis < 3; ++axis) {
      const int64_t known = std::min(position, last);
      shard.axis_positions.push_back(axis_positions_[3 * known + axis] + position - known);
    }
  }
  const int64_t first = shard.positions.front();
  const auto begin = std::ranges::lower_bound(places_, first),
             end = std::ranges::upper_bound(places_, shard.positions.back());
  if (begin == end) return {};
  nn::PictureTokens tokens{.places = nn::upload_indices(device_, {begin, end}).sub(first)};
  for (const at::Tensor& made : made_) tokens.made.push_back(made.narrow(0, begin - places_.begin(), end - begin));
  return tokens;
}

}  // namespace longhaul::generate

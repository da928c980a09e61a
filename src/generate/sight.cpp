#include "generate/sight.hpp"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "longhaul/generate/predictor.hpp"
#include "longhaul/nn/delta_net_core.hpp"
#include "longhaul/nn/read_params.hpp"

namespace longhaul::generate {

LoadedTower::LoadedTower(const TowerSpec& tower, const weights::Source& weights, const kernels::Device& device,
                         at::ScalarType compute_type)
    : spec(tower), type(compute_type), declared(tower), steps(nn::tower_steps(tower, declared, type)) {
  params.reserve(steps.size());
  for (const UnitSpec& unit : declared.units) {
    params.push_back(nn::read_params(unit, weights.of_parts(), device.place(), type));
  }
}

Sight::Sight(const LoadedTower& tower, const kernels::Device& device, const std::vector<int32_t>& prompt,
             const std::vector<Picture>& pictures, const PatchSource& patches)
    : device_(device) {
  const std::vector<Row> rows{{.tokens = prompt,
                               .labels = std::vector(prompt.size(), kNoLabel),
                               .document_lengths = {static_cast<int32_t>(prompt.size())},
                               .pictures = pictures}};
  const TokenShard shard =
      shard_with_pictures(rows, {}, 0, [&](int rank) { return shard_tokens(rows, {}, rank, 1); }, patches);
  places_ = shard.pictures->places;
  axis_positions_ = shard.axis_positions;

  // A tower's steps use only the kernels of a context.
  const nn::TensorSplit whole;
  nn::LocalAttention attention(device, shard.spans);
  nn::LocalDeltaNet delta_net(device, shard.spans);
  const nn::MicroBatch batch(shard, {}, device, tower.type);
  nn::Carried carried;
  const nn::Context context{device.kernels(), whole, attention, delta_net, batch, carried};

  std::vector<std::vector<at::Tensor>> parts(tower.spec.aligners.size());
  for (const auto& tiles : shard.pictures->batches(Predictor::kTokensAtOnce)) {
    nn::TowerFlow flow{.batch = {tower.spec, *shard.pictures, tiles, device, tower.type}};
    for (size_t unit = 0; unit < tower.steps.size(); ++unit) {
      nn::Tape unused(Keep::input);
      tower.steps[unit]->forward(context, tower.params[unit], flow, unused);
    }
    for (size_t aligner = 0; aligner < parts.size(); ++aligner) parts[aligner].push_back(flow.ends[aligner]);
  }
  for (const std::vector<at::Tensor>& own : parts) made_.push_back(at::cat(own));
}

int64_t Sight::axis_position(int64_t position, int64_t axis) const {
  if (axis_positions_.empty()) return position;
  const int64_t last = std::ssize(axis_positions_) / 3 - 1;  // of the prompt; it ends in text, from which more goes on
  const int64_t known = std::min(position, last);
  return axis_positions_[3 * known + axis] + position - known;
}

nn::PictureTokens Sight::tokens_within(nn::TokenTile tile, int64_t first_place) const {
  const auto begin = std::ranges::lower_bound(places_, tile.first),
             end = std::ranges::lower_bound(places_, tile.first + tile.count);
  if (begin == end) return {};
  nn::PictureTokens tokens{.places = nn::upload_indices(device_, {begin, end}).add(first_place - tile.first)};
  for (const at::Tensor& made : made_) tokens.made.push_back(made.narrow(0, begin - places_.begin(), end - begin));
  return tokens;
}

}  // namespace longhaul::generate

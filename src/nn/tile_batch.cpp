#include "longhaul/nn/tile_batch.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>

#include "longhaul/base/random.hpp"
#include "longhaul/nn/context.hpp"

namespace longhaul::nn {
namespace {

// Along one axis, for each patch: some rows or columns of the table of positions, and their weights. Both [taps,P].
struct Taps {
  Tensor places, weights;
};

// `index` and `size` are [P] float32: a patch's row or column, and how many its tile has. The arithmetic is that of
// transformers, since rounding decides on which side of a boundary a patch falls.
Taps taps_along(const TowerSpec& tower, const Tensor& index, const Tensor& size) {
  const int64_t side = tower.table_side();
  if (tower.placing == TowerSpec::Placing::buckets) {
    const double step = 1 / static_cast<double>(side);
    const Tensor bucket = at::bucketize((index * size.reciprocal()).clamp_max_(1 - 1e-6),
                                        at::arange(step, 1.0, step, at::kFloat), false, true);
    return {.places = bucket.unsqueeze(0), .weights = index.new_ones({1, index.size(0)})};
  }
  const Tensor source = index * (side - 1) / (size - 1).clamp_min_(1), below = source.floor(), past = source - below;
  return {.places = at::stack({below, below + 1}).clamp_max_(side - 1).to(at::kLong),
          .weights = at::stack({1 - past, past})};
}

// [P,head_size/2]: the angles by row, and then by column.
Tensor angles_of(const TowerSpec& tower, const Tensor& row, const Tensor& column) {
  std::vector<float> frequencies;
  const int64_t count = tower.rope_theta > 0 ? tower.head_size() / 4 : 0;
  frequencies.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    const float exponent = static_cast<float>(index) / static_cast<float>(count);
    frequencies.push_back(1 / std::pow(static_cast<float>(tower.rope_theta), exponent));
  }
  const Tensor each = at::tensor(frequencies, at::kFloat);
  return at::cat({row.outer(each), column.outer(each)}, 1);
}

// The patches of some tiles in the host's memory, block by block.
struct Staged {
  Staged(const PictureFormat& format, const PictureShard& shard, std::span<const PictureShard::Tile> tiles) {
    int64_t count = 0;
    for (const PictureShard::Tile& tile : tiles) count += shard.pictures[tile.picture].tile_patches();
    levels = at::empty({count, 3, int64_t{format.patch} * format.patch}, at::kByte);
    for (const PictureShard::Tile& tile : tiles) add(format, shard, tile);
  }

  void add(const PictureFormat& format, const PictureShard& shard, const PictureShard::Tile& tile) {
    const Picture& picture = shard.pictures[tile.picture];
    const int64_t bytes = levels.stride(0), merge = picture.merge, across = picture.columns / merge;
    const std::vector<uint8_t>& all = shard.patches(tile.picture).levels;
    TORCH_CHECK(std::ssize(all) == picture.patches() * bytes, "a picture's patches do not fit its size");
    const uint8_t* from = all.data() + tile.index * picture.tile_patches() * bytes;
    uint8_t* to = levels.data_ptr<uint8_t>() + std::ssize(places) / 4 * bytes;
    for (int64_t patch = 0; patch < picture.tile_patches(); ++patch) {
      const int64_t block = patch / (merge * merge), within = patch % (merge * merge);
      const int64_t row = block / across * merge + within / merge, column = block % across * merge + within % merge;
      const int64_t given = format.cut == PictureFormat::Cut::whole ? patch : row * picture.columns + column;
      std::copy_n(from + given * bytes, bytes, to + patch * bytes);
      places.insert(places.end(), {row, column, picture.rows, picture.columns});
      if (shard.drops) keys.push_back(static_cast<int64_t>(random_bits(tile.dropout_key, patch)));
    }
    lengths.push_back(static_cast<int32_t>(picture.tile_patches()));
  }

  Tensor levels;
  std::vector<int64_t> places;  // four a patch: its row and column, and its tile's rows and columns
  std::vector<int64_t> keys;
  std::vector<int32_t> lengths;
};

}  // namespace

TileBatch::TileBatch(const TowerSpec& tower, const PictureShard& shard, std::span<const PictureShard::Tile> own,
                     const kernels::Device& device, at::ScalarType type) {
  const auto upload_wide = [&](const Tensor& values) { return device.upload(values).to(kernels::wide(type)); };
  const Staged staged(tower.pictures, shard, own);
  const Patches& first = shard.patches(own.front().picture);
  tokens = staged.levels.size(0) / tower.token_patches();
  levels = device.upload(staged.levels);
  scale = upload_wide(at::tensor(at::ArrayRef<float>(first.scale), at::kFloat)).unsqueeze(1);
  shift = upload_wide(at::tensor(at::ArrayRef<float>(first.shift), at::kFloat)).unsqueeze(1);
  tiles = upload_segments(device, staged.lengths);

  const Tensor places = at::tensor(staged.places, at::kLong).to(at::kFloat).view({-1, 4}).t().contiguous();
  const Taps down = taps_along(tower, places[0], places[2]), across = taps_along(tower, places[1], places[3]);
  table_rows = device.upload((down.places.unsqueeze(1) * tower.table_side() + across.places).flatten(0, 1));
  table_weights = upload_wide((down.weights.unsqueeze(1) * across.weights).flatten(0, 1)).unsqueeze(2);
  const Tensor angles = upload_wide(angles_of(tower, places[0], places[1]));
  cos = angles.cos();
  sin = angles.sin();
  if (!shard.drops) return;
  patch_keys = upload_indices(device, staged.keys);
  token_keys = patch_keys.view({-1, tower.token_patches()}).select(1, 0).contiguous();
}

void TileBatch::leave_encoder() {
  for (Tensor* tensor : {&levels, &table_rows, &table_weights, &cos, &sin, &patch_keys}) tensor->reset();
}

Tensor TileBatch::pixels(int64_t frames, at::ScalarType type) const {
  const Tensor once = levels.to(scale.scalar_type()).mul_(scale).add_(shift).to(type);
  return once.unsqueeze(2).expand({-1, -1, std::max<int64_t>(1, frames), -1}).flatten(1).contiguous();
}

}  // namespace longhaul::nn

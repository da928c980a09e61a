#include "train/trial_pictures.hpp"

#include <algorithm>
#include <memory>

#include "longhaul/base/random.hpp"

namespace longhaul::train {

void add_trial_pictures(const TowerSpec& tower, int64_t row_index, int64_t step, Row& row) {
  if (step == 1 || row_index % 3 == 1) return;
  uint64_t draws = 0;
  const auto draw = [&](int64_t most) {
    return static_cast<int32_t>(1 + random_bits(random_bits(step, row_index), draws++) % most);
  };
  const int32_t merge = tower.pictures.merge;
  int32_t end = 0;
  for (const int32_t length : row.document_lengths) {
    int32_t next = end;
    for (end += length;; next += draw(9)) {
      Picture picture{.stamp = random_bits(step, draws),
                      .rows = merge * draw(3),
                      .columns = merge * draw(4),
                      .merge = merge,
                      .begin = next,
                      .length = 1};
      for (int32_t tiles = draw(2); tiles > 0; --tiles) {  // a marker stands before each, and after the last
        picture.tile_starts.push_back(picture.length);
        picture.length += static_cast<int32_t>(picture.tile_tokens()) + 1;
      }
      if (picture.end() >= end) break;
      std::fill_n(row.labels.begin() + picture.begin, picture.length, kNoLabel);
      next += picture.length;
      row.pictures.push_back(std::move(picture));
    }
  }
}

PatchSource trial_patches(const ModelSpec& model) {
  return [side = model.pictures().value_or(PictureFormat()).patch](const Picture& picture) {
    Patches patches{.levels = std::vector<uint8_t>(picture.patches() * 3 * side * side),
                    .scale = {0.008F, 0.007F, 0.009F},
                    .shift = {-1, -0.9F, -1.1F}};
    for (size_t at = 0; at < patches.levels.size(); ++at) {
      patches.levels[at] = static_cast<uint8_t>(random_bits(picture.stamp, at));
    }
    return std::make_shared<const Patches>(std::move(patches));
  };
}

}  // namespace longhaul::train

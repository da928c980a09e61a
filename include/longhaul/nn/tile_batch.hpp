#pragma once

#include <span>

#include "longhaul/arch/tower_spec.hpp"
#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/picture_shard.hpp"

namespace longhaul::nn {

using at::Tensor;

// Tiles that pass through a tower at once, on the device. P counts their patches, which go block by block, so that
// those of one token lie together.
struct TileBatch {
  TileBatch() = default;
  TileBatch(const TowerSpec& tower, const PictureShard& shard, std::span<const PictureShard::Tile> own,
            const kernels::Device& device, at::ScalarType type);

  // [P,patch_values], normalized. Only the levels are kept, which are far smaller.
  Tensor pixels(int64_t frames, at::ScalarType type) const;

  // Frees all that the aligners do not need.
  void leave_encoder();

  int64_t tokens = 0;
  Tensor levels;        // [P,3,patch*patch] uint8
  Tensor scale, shift;  // [3,1] wide
  kernels::Segments tiles;
  Tensor table_rows, table_weights;  // [taps,P] int64 and [taps,P,1] wide: each patch's rows of the positions
  Tensor cos, sin;                   // [P,head_size/2] wide, or [P,0]
  Tensor patch_keys, token_keys;     // for dropout: [P] and one a token, int64; or undefined
};

}  // namespace longhaul::nn

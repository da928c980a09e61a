#pragma once

#include <cstdint>

namespace longhaul {

// How a model takes pictures, as far as config.json says. The rest is in its processor's files.
struct PictureFormat {
  enum class Cut {
    whole,    // one tile of any size; its patches go block by block, and row by row within a block
    squares,  // square tiles and then an overview; a tile's patches go row by row
  };

  Cut cut = Cut::whole;
  int32_t patch = 0;      // a patch's side, in pixels
  int32_t merge = 1;      // a token stands for a block of merge x merge patches
  int32_t tile_side = 0;  // of squares, in pixels

  int32_t token = -1;                       // whose embedding the tower's output replaces
  int32_t open_token = -1, end_token = -1;  // around a whole picture
};

}  // namespace longhaul

#pragma once

namespace longhaul {

// How the block runs an op.
struct OpTraits {
  bool is_split = true;    // it takes all tokens and gives a partial sum; else each tensor rank takes its own tokens
  bool replays = false;    // its backward pass needs its forward pass run again, unless everything was kept
  double wide_mixing = 0;  // if a GPU mixes in float32: the FLOPs that it runs for each of mixing_flops
};

}  // namespace longhaul

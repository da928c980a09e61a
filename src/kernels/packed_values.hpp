#pragma once

#include <cstdint>

namespace longhaul::kernels {

// Packed, for loops and kernels that see no tensors. Either `scales` is null, or the three after it.
struct PackedValues {
  const uint8_t* codes;
  const float* levels;
  const float* scales;
  const uint8_t* scale_codes;
  const float *scale_levels, *runs;
  int group_shift, run_shift;
  bool has_half_bytes;

  constexpr unsigned code_at(int64_t index) const {
    return has_half_bytes ? (codes[index >> 1] >> (4 * (index & 1))) & 15U : codes[index];
  }

  // `multiply` must round its product, and not leave that to the addition.
  template <class Multiply>
  constexpr float scale_at(int64_t index, const Multiply& multiply) const {
    if (scales != nullptr) return scales[index >> group_shift];
    const float* const run = runs + 2 * (index >> run_shift);
    return multiply(scale_levels[scale_codes[index >> group_shift]], run[0]) + run[1];
  }
};

}  // namespace longhaul::kernels

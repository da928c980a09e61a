#pragma once

#include <cstdint>

namespace longhaul::kernels::simd {

// The tests also compile this shape for CPUs without AVX-512.
struct SixteenLanes {
  using Floats = float __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  static constexpr int kRows = 8, kAcross = 2;
};

}  // namespace longhaul::kernels::simd

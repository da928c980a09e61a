#pragma once

// Stands in for CUDA's header of this name.

#include <algorithm>
#include <cmath>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's
inline namespace cuda_on_host {

struct float2 {
  float x, y;
};

enum __nv_saturation_t { __NV_SATFINITE = 1 };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

// To the nearest, ties to even. What is too large, even an infinity, becomes the largest finite value.
inline unsigned fp8_bits_of(float value, __nv_fp8_interpretation_t format) {
  if (std::isnan(value)) return 0x7f;
  const int fraction_bits = format == __NV_E4M3 ? 3 : 2, lowest_exponent = format == __NV_E4M3 ? -6 : -14;
  const float magnitude = std::min(std::abs(value), format == __NV_E4M3 ? 448.0F : 57344.0F);
  const int exponent = magnitude == 0 ? lowest_exponent : std::max(std::ilogb(magnitude), lowest_exponent);
  const auto steps = static_cast<unsigned>(std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent)));
  return (std::signbit(value) ? 0x80U : 0U) |
         ((static_cast<unsigned>(exponent - lowest_exponent) << fraction_bits) + steps);
}

// x takes the lower byte.
inline uint16_t __nv_cvt_float2_to_fp8x2(float2 pair, __nv_saturation_t /*saturation*/,
                                         __nv_fp8_interpretation_t format) {
  return static_cast<uint16_t>(fp8_bits_of(pair.x, format) | fp8_bits_of(pair.y, format) << 8U);
}

}  // namespace cuda_on_host
// NOLINTEND(readability-identifier-naming)

#pragma once

#include <cstdint>

// A row's scale, on the bits of float32 values. Those of magnitudes are ordered as the magnitudes are, with NaNs last.
namespace longhaul::kernels {

constexpr uint32_t kMagnitudeBits = 0x7fffffffU, kInfinityBits = 0x7f800000U;

// A format's largest value is 1.75 times two to this power.
constexpr int kE4m3Exponent = 8, kE5m2Exponent = 15;

// The least normal power of two by which the row's largest magnitude fits the format.
constexpr uint32_t fp8_scale_bits(uint32_t largest, int format_exponent) {
  if (largest >= kInfinityBits) return kInfinityBits;
  const int exponent = static_cast<int>((largest + 0x1fffffU) >> 23U) - format_exponent;  // carries above 1.75
  return static_cast<uint32_t>(exponent < 1 ? 1 : exponent) << 23U;
}

}  // namespace longhaul::kernels

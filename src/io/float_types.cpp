#include "io/float_types.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace longhaul::io {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr uint32_t magnitude_mask = 0x7fffffffU, infinity_bits = 0x7f800000U;

// Drops the low bits, rounding to nearest with ties to even.
constexpr uint32_t round_off(uint32_t bits, unsigned dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
}

// A sign, an exponent and a mantissa, with subnormals but with no special values.
template <unsigned ExponentBits, unsigned MantissaBits, unsigned Bias>
float from_finite(uint32_t bits) {
  const uint32_t magnitude = bits & ((1U << (ExponentBits + MantissaBits)) - 1);
  constexpr auto smallest = std::bit_cast<float>((128 - Bias - MantissaBits) << 23U);
  const float value = magnitude >> MantissaBits == 0
                          ? static_cast<float>(magnitude) * smallest
                          : std::bit_cast<float>((magnitude << (23 - MantissaBits)) + ((127 - Bias) << 23U));
  return bits == magnitude ? value : -value;
}

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

float from_float16(uint16_t bits) {
  if ((bits & 0x7c00U) != 0x7c00U) return from_finite<5, 10, 15>(bits);
  return std::bit_cast<float>((bits & 0x8000U) << 16U | infinity_bits | (bits & 0x3ffU) << 13U);
}

float from_e5m2(uint8_t bits) { return from_float16(bits << 8U); }
float from_e4m3(uint8_t bits) { return (bits & 0x7fU) == 0x7fU ? not_a_number : from_finite<4, 3, 7>(bits); }
float from_e5m2_fnuz(uint8_t bits) { return bits == 0x80U ? not_a_number : from_finite<5, 2, 16>(bits); }
float from_e4m3_fnuz(uint8_t bits) { return bits == 0x80U ? not_a_number : from_finite<4, 3, 8>(bits); }

uint16_t to_bfloat16(float value) {
  return std::isnan(value) ? 0x7fc0U : round_off(std::bit_cast<uint32_t>(value), 16);
}

uint16_t to_float16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16U & 0x8000U;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & magnitude_mask;
  if (std::isnan(value)) return 0x7e00U;
  if (std::abs(value) >= 0x1p16F) return sign | 0x7c00U;
  if (std::abs(value) < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(std::abs(value) * 0x1p24F));
  return sign | round_off(magnitude - ((127U - 15U) << 23U), 13);
}

template <class To, class From>
To cast(From value) {
  return static_cast<To>(value);
}

template <class Stored, float (*Convert)(Stored)>
void widen(const std::byte* in, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    Stored stored;
    std::memcpy(&stored, in + i * sizeof stored, sizeof stored);
    out[i] = Convert(stored);
  }
}

template <class Stored, Stored (*Convert)(float)>
void narrow(const float* in, int64_t count, std::byte* out) {
  for (int64_t i = 0; i < count; ++i) {
    const Stored stored = Convert(in[i]);
    std::memcpy(out + i * sizeof stored, &stored, sizeof stored);
  }
}

constexpr std::array<FloatType, 8> float_types{{
    {"F64", "float64", 8, widen<double, cast<float, double>>, narrow<double, cast<double, float>>},
    {"F32", "float32", 4, widen<float, cast<float, float>>, narrow<float, cast<float, float>>},
    {"F16", "float16", 2, widen<uint16_t, from_float16>, narrow<uint16_t, to_float16>},
    {"BF16", "bfloat16", 2, widen<uint16_t, from_bfloat16>, narrow<uint16_t, to_bfloat16>},
    {"F8_E5M2", "float8_e5m2", 1, widen<uint8_t, from_e5m2>, nullptr},
    {"F8_E4M3", "float8_e4m3fn", 1, widen<uint8_t, from_e4m3>, nullptr},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", 1, widen<uint8_t, from_e5m2_fnuz>, nullptr},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", 1, widen<uint8_t, from_e4m3_fnuz>, nullptr},
}};

}  // namespace

const FloatType* find_float_type(std::string_view spelling) {
  for (const FloatType& type : float_types) {
    if (type.code == spelling || type.name == spelling) return &type;
  }
  return nullptr;
}

}  // namespace longhaul::io

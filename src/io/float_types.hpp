#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace longhaul::io {

// A floating-point type of safetensors files.
struct FloatType {
  std::string_view code;  // in a safetensors header
  std::string_view name;  // in config.json
  int64_t bytes = 0;
  void (*widen)(const std::byte* in, int64_t count, float* out) = nullptr;
  void (*narrow)(const float* in, int64_t count, std::byte* out) = nullptr;  // to nearest even; not for 8 bits

  // For the 16-bit types. The draw for values[i] is that of `key` and first + i.
  void (*round_at_random)(uint64_t key, int64_t first, int64_t count, float* values) = nullptr;
};

// What MXFP4's codes stand for. Its scale is a byte, which stands for 2 to the power of itself less the bias.
inline constexpr std::array kMxfp4Levels{0.F,  .5F,  1.F,  1.5F,  2.F,  3.F,  4.F,  6.F,
                                         -0.F, -.5F, -1.F, -1.5F, -2.F, -3.F, -4.F, -6.F};
constexpr int kExponentBias = 127;

// By code or by name; null if there is none.
const FloatType* find_float_type(std::string_view spelling);

}  // namespace longhaul::io

#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace longhaul::io {

// A floating-point type of safetensors files.
struct FloatType {
  std::string_view code;  // in a safetensors header
  std::string_view name;  // in config.json
  int64_t bytes;
  void (*widen)(const std::byte* in, int64_t count, float* out);
  void (*narrow)(const float* in, int64_t count, std::byte* out);  // to nearest even; null for the 8-bit types
};

// By code or by name; null if there is none.
const FloatType* find_float_type(std::string_view spelling);

}  // namespace longhaul::io

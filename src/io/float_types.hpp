#pragma once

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

// By code or by name; null if there is none.
const FloatType* find_float_type(std::string_view spelling);

}  // namespace longhaul::io

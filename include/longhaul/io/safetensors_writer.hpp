#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/base/box.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/model_weights.hpp"

namespace longhaul::io {

struct FloatType;

// The type in which to write weights that came as `dtype`: the same, except that an 8-bit type, which would round
// away what training changed, becomes bfloat16. Both are spelled as in config.json.
std::string writable_dtype(const std::string& dtype);
int64_t dtype_bytes(const std::string& dtype);

// These two leave values that the type holds exactly, and change none that it held before.
void round_to_nearest(const std::string& dtype, std::span<float> values);

// Each value goes up or down with the odds that keep its mean, so changes far below the type's spacing survive in sum.
// The draw depends on `seed`, the tensor's name and the value's place in it, and not on how boxes cut the tensor.
void round_at_random(const std::string& dtype, std::string_view seed, const TensorInfo& tensor, const Box& box,
                     float* values);

struct WrittenTensor {
  TensorInfo info;
  std::string dtype;
};

// Streams one safetensors file. Values are rounded to nearest, ties to even.
class SafetensorsWriter {
 public:
  // The file also gets the `copied` tensors, byte for byte.
  SafetensorsWriter(const std::filesystem::path& file, const std::vector<WrittenTensor>& tensors,
                    const std::vector<StoredTensor>& copied = {});

  // The next values of the tensors, taken in order, in pieces of any size.
  void append(std::span<const float> values);

  // Syncs and closes. Fails unless exactly all the values have come.
  void finish();

 private:
  // The bytes of the file that a tensor has yet to fill.
  struct Gap {
    const FloatType* type = nullptr;
    int64_t begin = 0, end = 0;
  };

  File file_;
  std::deque<Gap> gaps_;
  std::vector<std::byte> narrowed_;
};

}  // namespace longhaul::io

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "longhaul/io/model_weights.hpp"

namespace longhaul::io {

// One of a model's tensors, and the stored ones that hold it.
struct EncodedTensor {
  enum class Format {
    plain,
    fp8,   // each block of a matrix is multiplied by its scale
    mxfp4  // two values a byte, and a power of two for every 32 values of a row
  };

  // In MXFP4, [experts, outputs, inputs]. Once dequantized, such a tensor is published with the last two swapped.
  TensorInfo info;
  Format format = Format::plain;
  std::vector<const StoredTensor*> parts;  // the values, their scales, and any scale of the activations
  int64_t block_rows = 0, block_columns = 0;

  bool is_quantized() const { return format != Format::plain; }
  const StoredTensor& values() const { return *parts.at(0); }
  const StoredTensor& scales() const { return *parts.at(1); }
};

// A model's files as if they were not quantized. Only the box that is asked for is read and decoded.
class DequantizedWeights {
 public:
  // `config` is the text of config.json. Refuses scales that do not fit their tensors or its quantization_config.
  DequantizedWeights(const std::filesystem::path& model_directory, const std::string& config);

  const std::vector<EncodedTensor>& tensors() const { return tensors_; }  // in the order of the files
  bool has(const std::string& name) const { return places_.contains(name); }
  const EncodedTensor& tensor(const std::string& name) const;  // refuses one that is not there

  // The type that holds most of the values that are not quantized, as config.json spells it.
  std::string dtype() const;

  // Takes the tensor as a matrix of so many columns: for a quantized one, the size of its last dimension.
  void read(const std::string& name, int64_t columns, const Box& box, float* out) const;

  // The same for a tensor in MXFP4 or in an 8-bit type, before it is decoded: each value's code, and its block's scale.
  void read_codes(const std::string& name, const Box& box, float* out) const;
  void read_each_scale(const std::string& name, const Box& box, float* out) const;

 private:
  ModelWeights files_;
  std::string where_;
  std::vector<EncodedTensor> tensors_;
  std::map<std::string, size_t> places_;
};

}  // namespace longhaul::io

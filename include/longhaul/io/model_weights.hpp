#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "longhaul/base/box.hpp"

namespace longhaul::io {

// Where a tensor's bytes lie.
struct StoredTensor {
  TensorInfo info;
  std::filesystem::path file;
  std::string code;            // safetensors' word for its type
  int64_t begin = 0, end = 0;  // bytes of the file
};

// The float type that holds most of these tensors' values, as config.json spells it. Refuses `where` if there is none.
std::string commonest_dtype(const std::vector<const StoredTensor*>& tensors, const std::string& where);

// The safetensors files of a model directory, single or sharded, in any float type.
class ModelWeights {
 public:
  // Reads and checks the headers only. Refuses missing, truncated or pickled weights. A lone file serves too.
  explicit ModelWeights(const std::filesystem::path& model_directory);
  ~ModelWeights();

  // All of them, of any rank and type; only floats of rank 1 or more can be read.
  const std::vector<TensorInfo>& tensors() const;

  bool has(const std::string& name) const;
  const StoredTensor& stored(const std::string& name) const;  // refuses one that is not there

  // The type that holds most of the values, as config.json spells it: "bfloat16".
  std::string dtype() const;

  // Reads just this box into box.size() contiguous floats.
  void read(const std::string& name, const Box& box, float* out) const;

  // The same, with the tensor taken as a matrix of so many columns. That serves a scalar too.
  void read(const std::string& name, int64_t columns, const Box& box, float* out) const;

 private:
  struct Files;
  std::unique_ptr<const Files> files_;
};

}  // namespace longhaul::io

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/io/dequantized_weights.hpp"
#include "longhaul/weights/packing.hpp"

namespace longhaul::weights {

// A model's files, by the names and shapes that its tensors have in the ModelSpec.
class StoredModel {
 public:
  // Refuses weights that do not match the config.
  StoredModel(const std::filesystem::path& directory, const ModelSpec& model);

  void read(const std::string& name, const Box& box, float* out) const;  // a copied one too
  const TensorInfo* copied_tensor(const std::string& name) const;        // null if there is none

  // Plain unless the files have all of it in MXFP4, or in the FP8 type E4M3. read_coded is for those.
  WeightFormat format_of(const std::string& name) const;
  CodedBox read_coded(const std::string& name, const Box& box) const;

  // The middle row of a matrix: enough to tell two trained tensors apart.
  std::vector<float> sample(const std::string& name) const;

  std::string dtype() const { return files_.dtype(); }
  bool is_float32(const std::string& name) const { return code_of(name) == "F32"; }
  bool is_bfloat16(const std::string& name) const { return code_of(name) == "BF16"; }
  const std::map<std::string, std::string>& spellings() const { return spellings_; }
  const std::vector<std::string>& copied() const { return copied_; }
  const Arrangements& arrangements() const { return arrangements_; }  // as they are once dequantized

 private:
  std::string code_of(const std::string& name) const;  // empty for one that is quantized, or not the model's
  void arrange(const std::string& name, const Box& box, const Arrangement::ReadStored& read_stored, float* out) const;
  void add(const io::EncodedTensor& tensor, const StoredForm& form);
  void tie(const std::string& embedding, const std::string& head);
  const Arrangements& choose(const std::vector<Arrangements>& choices) const;
  void check(const ModelSpec& model) const;

  // Those that hold one of the model's tensors.
  std::vector<Arrangement::Stored> stored_tensors(const TensorInfo& tensor) const;

  io::DequantizedWeights files_;
  std::string where_;
  std::map<std::string, TensorInfo> wanted_;
  std::map<std::string, const io::EncodedTensor*> stored_;  // by their names as they start once loaded
  std::map<std::string, std::string> spellings_;
  std::vector<std::string> copied_;
  std::map<std::string, const TensorInfo*> copied_by_name_;
  Arrangements arrangements_;
};

}  // namespace longhaul::weights

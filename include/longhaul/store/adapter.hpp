#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "longhaul/config/tuning.hpp"
#include "longhaul/io/model_weights.hpp"

// LoRA adapters as PEFT stores them.
namespace longhaul::store {

constexpr const char *kAdapterConfigName = "adapter_config.json", *kAdapterWeightsName = "adapter_model.safetensors";
constexpr const char* kAdapterPrefix = "base_model.model.";  // of every stored tensor's name

struct AdapterConfig {
  Tuning tuning;
  std::string base_model;
};

std::string to_json(const AdapterConfig& config);

// Refuses, by name, what would make PEFT compute something else than longhaul does.
AdapterConfig parse_adapter_config(const std::string& json, const std::string& where);

class Adapter {
 public:
  explicit Adapter(const std::filesystem::path& directory);

  // Its target modules are those that it has tensors for, however its config names them.
  const AdapterConfig& config() const { return config_; }

  // By the model's own names.
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  bool has(const std::string& name) const;
  void read(const std::string& name, const Box& box, float* out) const;

 private:
  io::ModelWeights weights_;
  AdapterConfig config_;
  std::vector<TensorInfo> tensors_;
};

using ReadTensor = std::function<void(const std::string& name, const Box& box, float* out)>;

// Adds to `values`, a box of the tensor `name`, what its adapter contributes, if it has one.
void merge_adapter(const Tuning& tuning, const ReadTensor& read_adapter, const std::string& name, const Box& box,
                   float* values);

}  // namespace longhaul::store

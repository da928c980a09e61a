#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/arch/tuning.hpp"
#include "longhaul/checkpoint/expert_adapter.hpp"
#include "longhaul/io/model_weights.hpp"

// LoRA adapters as PEFT stores them.
namespace longhaul::checkpoint {

constexpr const char *kAdapterConfigName = "adapter_config.json", *kAdapterWeightsName = "adapter_model.safetensors";
constexpr const char* kAdapterPrefix = "base_model.model.";  // of every stored tensor's name

struct AdapterConfig {
  Tuning tuning;
  std::string base_model;
  PeftForm form = PeftForm::until_0_18;
};

std::string to_json(const AdapterConfig& config);

// Refuses, by name, what would make PEFT compute something else than longhaul does.
AdapterConfig parse_adapter_config(const std::string& json, const std::string& where);

class Adapter {
 public:
  explicit Adapter(const std::filesystem::path& directory);

  // Gives the tensors of the model's experts their own names and order.
  void fit_to(const ModelSpec& model);

  // Its target modules and trained tokens are those that it has tensors for, however its config names them.
  const AdapterConfig& config() const { return config_; }

  // By the model's own names. An embedding's adapter is given as a linear module's, and token rows in ascending order.
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  bool has(const std::string& name) const { return stored_.contains(name); }
  void read(const std::string& name, const Box& box, float* out) const;
  std::string dtype() const { return weights_.dtype(); }

 private:
  struct Stored {
    std::string name;
    bool is_transposed = false;
    std::vector<int64_t> row_order;  // the stored row of each row; empty if they are the same
    std::optional<ExpertTensor> of_experts;
  };

  void add(const TensorInfo& stored);
  void order_token_rows(const std::filesystem::path& directory);

  io::ModelWeights weights_;
  AdapterConfig config_;
  std::vector<TensorInfo> tensors_;
  std::map<std::string, Stored> stored_;
};

using ReadTensor = std::function<void(const std::string& name, const Box& box, float* out)>;

// An adapter's effect on the weights of a model. Its tensors, not the names of modules, say which weights change.
class AdapterMerge {
 public:
  // `tensors` are the model's and the adapter's. Refuses an adapter's tensor that no weight would take in.
  AdapterMerge(Tuning tuning, const std::vector<TensorInfo>& tensors, ReadTensor read_adapter);

  bool changes(const std::string& weight) const { return changes_.contains(weight); }

  // `values` are a box of the tensor `weight`.
  void apply(const std::string& weight, const Box& box, float* values) const;

 private:
  struct Change {
    bool has_product = false, has_rows = false;
    int64_t height = 0;  // so many rows of the weight share a down matrix: all, or one expert's
  };

  void add_product(const std::string& module, int64_t height, const Box& box, float* values) const;
  void replace_rows(const std::string& module, const Box& box, float* values) const;

  Tuning tuning_;
  ReadTensor read_;
  std::map<std::string, Change> changes_;
};

}  // namespace longhaul::checkpoint

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/arch/params.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul {

// An adapter's two matrices, after the name of their module. It adds scale * up * down to the module's weight.
constexpr std::string_view kLoraDown = ".lora_A.weight", kLoraUp = ".lora_B.weight";

// [tokens, hidden], after the name of the embedding or the head. Its rows replace those tokens' rows of that table.
constexpr std::string_view kTokenRows = ".token_adapter.trainable_tokens_delta";

// The last word of the embedding's module, which PEFT assumes where an adapter names none.
std::string usual_embedding_name();

bool is_lora_tensor(std::string_view name);
bool is_adapter_tensor(std::string_view name);  // those, and token rows

// The tensor's name without its last word, or without what follows the module's name in an adapter's.
std::string module_of(std::string_view tensor);

// Which linear modules have adapters and which tensors train, by their Hugging Face names and PEFT's rules.
// By default all train.
struct Tuning {
  int64_t rank = 0;  // 0 without LoRA
  double alpha = 0, dropout = 0;
  bool rslora = false;
  std::vector<std::string> target_modules, modules_to_save, frozen_prefixes;
  bool trains_nothing = false;
  std::map<std::string, std::vector<int64_t>> trained_tokens;  // by their table's module; ascending
  std::vector<std::string> target_parameters;                  // weights that get adapters, by their own names
  std::vector<std::string> frozen_parts;  // prefixes, by freeze_vit and the like: nothing there trains or is adapted
  bool computes_in_bfloat16 = false;      // holding a frozen table in that type then saves nothing

  double scale() const;
  bool is_in_frozen_part(const std::string& name) const;
  bool adapts(const std::string& linear_module) const;
  bool adapts_experts(const std::string& stack) const;  // ExpertsSpec::gate_up or down, by its module
  bool trains(const std::string& tensor) const;
  bool trains(const Part& part) const { return part.role != TensorRole::buffer && trains(part.tensor.name); }

  // The tokens whose rows of this table are the adapter's. None where the table is saved whole.
  std::vector<int64_t> tokens_of(const std::string& table) const;
};

struct ModelSpec;

Tuning tuning_of(const RunConfig& run, const ModelSpec& model);

// PEFT trains a copy of a saved module, so a saved embedding or head is no longer tied to the other.
bool unties_embeddings(const Tuning& tuning, const ModelSpec& model);

// The same choice of modules for PEFT, to which a short name would also mean modules of the model's towers.
Tuning without_towers(Tuning tuning, const ModelSpec& model);

// The same choice of adapters, by whole names wherever a model has experts or the tuning has target_parameters. Some
// versions of PEFT take a short name such as down_proj for the routed experts' too.
Tuning with_parameters_apart(Tuning tuning, const ModelSpec& model);

// Refuses a name that matches none of the model's tensors, and a run that trains nothing.
void check_tuning(const Tuning& tuning, const ModelSpec& model);

}  // namespace longhaul

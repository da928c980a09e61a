#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/base/box.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul {

// An adapter's two matrices, after the name of their module. It adds scale * up * down to the module's weight.
constexpr std::string_view kLoraDown = ".lora_A.weight", kLoraUp = ".lora_B.weight";

bool is_lora_tensor(std::string_view name);

// Which linear modules have adapters and which tensors train, by their Hugging Face names and PEFT's rules.
// By default all train.
struct Tuning {
  int64_t rank = 0;  // 0 without LoRA
  double alpha = 0, dropout = 0;
  bool rslora = false;
  std::vector<std::string> target_modules, modules_to_save, frozen_prefixes;
  bool trains_nothing = false;

  double scale() const;
  bool adapts(const std::string& linear_module) const;
  bool trains(const std::string& tensor) const;

  // PEFT trains a copy of a saved module, so a saved embedding or head is no longer tied to the other.
  bool unties_embeddings() const;
};

Tuning tuning_of(const RunConfig& run);

// Refuses a name that matches none of the model's `tensors`, which include the adapters', and a run that trains
// nothing.
void check_tuning(const Tuning& tuning, const std::vector<TensorInfo>& tensors);

}  // namespace longhaul

#pragma once

#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"

// What freeze_vit, freeze_aligner and freeze_llm mean for a model.
namespace longhaul {

// Marks the sides of the tower that train. Refuses keys that cannot take effect.
void apply_tower_keys(const RunConfig& run, ModelSpec& model);

// For Tuning::frozen_parts.
std::vector<std::string> frozen_parts_of(const RunConfig& run, const ModelSpec& model);

// Refuses a side that is not frozen, and in which yet nothing trains. `parts` are the model's under `tuning`.
void check_tower_trains(const Tuning& tuning, const ModelSpec& model, const std::vector<Part>& parts);

}  // namespace longhaul

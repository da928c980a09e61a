#pragma once

#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"

#include "weights/stored_model.hpp"

namespace longhaul::weights {

// Why the files' tensors do not make up the parts of the tower that the model does not hold; empty if they do.
std::string flaw_of_tower(const StoredModel& stored, const TowerSpec& tower);

// Tells one tower from another, by its settings and a few of its weights.
std::string fingerprint_of_tower(const StoredModel& stored, const ModelSpec& model);

}  // namespace longhaul::weights

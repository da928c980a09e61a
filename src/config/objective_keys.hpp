#pragma once

#include "config/complaints.hpp"
#include "config/keys.hpp"

// The keys that choose what is minimized: preferences and distillation.
namespace longhaul {

KeyArea objective_keys();

// Fills in the defaults that depend on rlhf_type.
void settle_objective(RunConfig& config);

// Complains of objectives that do not exist here, and of keys that do not fit the chosen one.
void check_objective(const RunConfig& config, Complaints& complaints);

}  // namespace longhaul

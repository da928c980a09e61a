#pragma once

#include <vector>

#include "config/complaints.hpp"
#include "config/keys.hpp"
#include "config/settings.hpp"

// The keys that shape the learning rate's curve.
namespace longhaul {

KeyArea schedule_keys();

// Gives Megatron's WSD its own default, and complains of keys that the chosen curve does not have.
void settle_schedule(const std::vector<Setting>& settings, RunConfig& config, Complaints& complaints);

}  // namespace longhaul

#pragma once

#include <vector>

#include "config/complaints.hpp"
#include "config/settings.hpp"

namespace longhaul {

// Complains of keys that are sound alone, but not together. `settings` tell how the user spelled them.
void check_combinations(const RunConfig& config, const std::vector<Setting>& settings, Complaints& complaints);

}  // namespace longhaul

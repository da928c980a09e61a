#pragma once

#include <optional>

#include "longhaul/plan/memory.hpp"

namespace longhaul {

// The same ranks, rows and global batch under the layout and memory keys that fit in `budget` bytes a rank with the
// shortest estimated step. Nothing if none fits.
std::optional<Workload> suggest_layout(const Workload& work, double budget);

}  // namespace longhaul

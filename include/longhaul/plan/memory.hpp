#pragma once

#include <string>

#include "longhaul/plan/layout.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul {

constexpr double kUsableShare = 0.92;  // of a rank's memory; the rest is left for fragmentation

// What one rank needs of its node's memory.
double host_bytes(const MemoryEstimate& memory, bool on_gpu);

// The keys that would lower this layout's memory.
std::string memory_advice(const Workload& work, const Layout& layout);

}  // namespace longhaul

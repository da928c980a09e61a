#pragma once

#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/memory.hpp"

namespace longhaul::train {

// Compares the kernels with their reference at the sizes that a rank will meet, and throws if one is off.
void check_kernels(const kernels::Device& device, const Workload& work);

}  // namespace longhaul::train

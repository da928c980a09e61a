#pragma once

#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul::train {

// Compares the kernels with their reference at the sizes that a rank will meet, and throws if one is off.
void check_kernels(const kernels::Device& device, const Workload& work, const Mesh& mesh);

}  // namespace longhaul::train

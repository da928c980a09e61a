#pragma once

#include "longhaul/config/run_config.hpp"
#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul::train {

// Refuses `fp8_format` on a device that lacks it.
void require_fp8(const RunConfig& run, const kernels::Device& device);

// Of the adapters' passes and of FP8's products, as far as the run uses them, at its rank and hidden size.
std::vector<kernels::Comparison> compare_products(const kernels::Device& device, const Workload& work);

}  // namespace longhaul::train

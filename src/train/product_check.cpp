#include "train/product_check.hpp"

#include "longhaul/base/error.hpp"
#include "longhaul/kernels/compare_products.hpp"
#include "longhaul/train/stage_runner.hpp"

namespace longhaul::train {

void require_fp8(const RunConfig& run, const kernels::Device& device) {
  if (run.fp8_format == "none" || device.kernels().multiplies_fp8()) return;
  refuse("fp8_format needs a GPU of compute capability 8.9 or later, and ", device.name(),
         " is older. Remove the key; a run that began with it also needs resume_allow_changes: [fp8_format]");
}

std::vector<kernels::Comparison> compare_products(const kernels::Device& device, const Workload& work) {
  const int64_t hidden = work.model.hidden_size;
  std::vector<kernels::Comparison> comparisons;
  if (work.run.fp8_format != "none") {
    comparisons = compare_fp8(device.kernels(), device.place(), compute_type(work), {.inputs = hidden});
  }
  if (const int64_t rank = work.tuning().rank; rank > 0) {
    comparisons.push_back(
        compare_adapters(device.kernels(), device.place(), compute_type(work), {.channels = hidden, .rank = rank}));
  }
  return comparisons;
}

}  // namespace longhaul::train

// Products of groups of rows, each with a matrix of its own: a layer's experts.
#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/cuda/cuda_kernels.hpp"

namespace longhaul::kernels::nvidia {
namespace {

constexpr int64_t kMostGroups = 1023;  // in one call of _grouped_mm

// The host takes about 15 microseconds to launch a product, in which an H100 does this many operations. Larger
// products keep it busy one by one, and are spared the copy of a grouped product's result.
constexpr double kLaunchFlops = 1e10;

// _grouped_mm wants that of every address and stride.
bool is_in_whole_16_bytes(const Tensor& matrices) {
  return reinterpret_cast<uintptr_t>(matrices.data_ptr()) % 16 == 0 && matrices.size(-1) % 8 == 0 &&
         std::ranges::all_of(matrices.strides(), [](int64_t stride) { return stride == 1 || stride % 8 == 0; });
}

// Consecutive groups that all have rows. An empty one has hung _grouped_mm in some releases.
struct Run {
  int64_t first_group = 0, groups = 0, first_row = 0, rows = 0;
};

// `ends` receives where each group ends among the rows of its run.
std::vector<Run> runs_of(at::IntArrayRef rows, int32_t* ends) {
  std::vector<Run> runs;
  for (int64_t group = 0, row = 0; group < std::ssize(rows); row += rows[group++]) {
    ends[group] = 0;
    if (rows[group] == 0) continue;
    if (group == 0 || rows[group - 1] == 0 || runs.back().groups == kMostGroups) {
      runs.push_back({.first_group = group, .first_row = row});
    }
    ++runs.back().groups;
    ends[group] = static_cast<int32_t>(runs.back().rows += rows[group]);
  }
  return runs;
}

}  // namespace

void CudaKernels::multiply_groups(const Tensor& out, const Tensor& left, const Tensor& right,
                                  at::IntArrayRef rows) const {
  const auto busy = static_cast<double>(std::ssize(rows) - std::ranges::count(rows, 0));
  const double flops = 2 * static_cast<double>(out.numel()) * static_cast<double>(left.size(1));
  if (!gpu_.has_grouped_products || !fuses(left) || left.scalar_type() != at::kBFloat16 || busy < 2 ||
      flops > busy * kLaunchFlops || !is_in_whole_16_bytes(left) || !is_in_whole_16_bytes(right)) {
    return ReferenceKernels::multiply_groups(out, left, right, rows);
  }
  // LibTorch holds pinned memory until the copy has read it.
  const Tensor host = at::empty({std::ssize(rows)}, at::TensorOptions(at::kInt).pinned_memory(gpu_.place.is_cuda()));
  const std::vector<Run> runs = runs_of(rows, host.data_ptr<int32_t>());
  const Tensor ends = host.to(gpu_.place, at::kInt, /*non_blocking=*/true);
  for (const Run& run : runs) {
    const Tensor to = out.narrow(0, run.first_row, run.rows), from = left.narrow(0, run.first_row, run.rows);
    if (run.groups == 1) {
      multiply(to, from, right[run.first_group], 1, false);
    } else {
      to.copy_(at::_grouped_mm(from, right.narrow(0, run.first_group, run.groups),
                               ends.narrow(0, run.first_group, run.groups)));
    }
  }
}

}  // namespace longhaul::kernels::nvidia

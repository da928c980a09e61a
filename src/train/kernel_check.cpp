#include "train/kernel_check.hpp"

#include "longhaul/base/error.hpp"
#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/delta_net.hpp"
#include "longhaul/plan/tower_costs.hpp"
#include "longhaul/train/stage_runner.hpp"

#include "train/product_check.hpp"

namespace longhaul::train {
namespace {

void require_passed(const std::vector<kernels::Comparison>& comparisons, const kernels::Device& device) {
  for (const kernels::Comparison& comparison : comparisons) {
    if (comparison.passed()) continue;
    fail("the ", comparison.kernel, " kernel is off by ", comparison.error, " on ", device.name(),
         ", so training would go wrong; `longhaul selftest` shows more");
  }
}

// At two key heads, to be quick: the others differ in nothing.
void check_delta_net(const kernels::Device& device, const Workload& work) {
  for (const BlockSpec& block : work.model.blocks) {
    const auto* spec = block.find<DeltaNetSpec>();
    if (spec == nullptr) continue;
    const kernels::DeltaHeads heads{.key_heads = 2,
                                    .value_heads = 2 * spec->value_heads / spec->key_heads,
                                    .key_size = spec->key_size,
                                    .value_size = spec->value_size};
    return require_passed(
        compare_delta_net(device.kernels(), device.place(), compute_type(work), heads, spec->convolution.taps), device);
  }
}

void check_at(const SplitLimits::Heads& kind, const kernels::Device& device, const Workload& work, const Mesh& mesh) {
  // Attention sees the heads that the tensor split and Ulysses leave.
  const int tensor = mesh.size(Axis::tensor), ulysses = mesh.size(Axis::ulysses);
  const kernels::ComparedSizes sizes{.hidden = work.model.hidden_size,
                                     .heads = kind.heads / tensor / ulysses,
                                     .kv_heads = kv_share_of(kind.kv_heads, 0, tensor).count / ulysses,
                                     .head_size = kind.head_size,
                                     .longest_row = max_length_of(work.run, work.model),
                                     .has_experts = work.model.split_limits().experts > 0};
  require_passed(compare_kernels(device.kernels(), device.place(), compute_type(work), sizes), device);
  const kernels::WithShortcuts* faster = kernels::shortcuts_of(device.kernels());
  if (faster != nullptr) faster->check_shortcuts(compute_type(work), sizes);
}

}  // namespace

void check_kernels(const kernels::Device& device, const Workload& work, const Mesh& mesh) {
  const SplitLimits limits = work.model.split_limits();
  for (const SplitLimits::Heads& kind : limits.attention) check_at(kind, device, work, mesh);
  check_delta_net(device, work);
  require_passed(compare_products(device, work), device);
  if (may_have_pictures(work)) {  // no mesh splits a tower's heads
    const TowerSpec& tower = *work.model.tower;
    check_at({.heads = tower.heads, .kv_heads = tower.heads, .head_size = tower.head_size()}, device, work, {});
  }
  if (work.frozen) check_kernels(device, work.of_frozen_model(), mesh);
}

}  // namespace longhaul::train

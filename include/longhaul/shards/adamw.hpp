#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/shards/param_store.hpp"

namespace longhaul::shards {

// Master weights and moments for the store's own ranges. Offloaded, they live in host memory and visit the device a
// piece at a time, the next piece arriving while the present one is updated.
class AdamW {
 public:
  AdamW(ParamStore& store, const kernels::Device& device, bool offload, int64_t piece_values);

  // Updates every bank from its finished gradients, and publishes the new weights. The first units may have steps of
  // their own, or none, which leaves their weights and moments as they are.
  void step(const kernels::AdamStep& step, std::span<const std::optional<kernels::AdamStep>> first_units = {});

  // Of the store's bank of that index: [own range], wide. In host memory if offloaded, and then only valid once the
  // device has been waited for.
  const Tensor& slot(size_t bank, checkpoint::Slot slot) const { return slots_[bank][static_cast<size_t>(slot)]; }

 private:
  using Slots = std::array<Tensor, 3>;

  void update(const Bank& bank, const Range& range, const Slots& slots, const kernels::AdamStep& step) const;
  void step_offloaded(const std::vector<std::optional<kernels::AdamStep>>& steps);  // by bank

  ParamStore& store_;
  std::span<Bank> banks_;
  const kernels::Device& device_;
  bool offload_;
  int64_t piece_values_;
  std::vector<Slots> slots_;
};

}  // namespace longhaul::shards

#pragma once

#include <memory>
#include <vector>

#include "longhaul/plan/memory.hpp"

#include "plan/declared.hpp"

namespace longhaul {

// The bytes that a rank's estimates may come to.
struct MemoryLimits {
  double device = 0, host = 0;
  bool on_gpu = false;
  bool must_hold_snapshot = false;

  // What these limits count of a rank's host memory. A GPU's rank that puts nothing there has nothing to save.
  double counted_host_bytes(const MemoryEstimate& memory) const;

  // The share of the tighter limit that is taken: more than 1 does not fit.
  double load(const MemoryEstimate& memory) const;
};

struct FrozenCosts;

// What is declared for the ranks of one mesh and micro-batch.
struct RankCosts {
  const HeldParams& held;
  const LayerCosts& training;
  const LayerCosts* validation = nullptr;  // where its micro-batches can be the larger
  std::shared_ptr<const FrozenCosts> frozen;
};

// The same for Workload::frozen.
struct FrozenCosts {
  const Workload& work;  // see Workload::of_frozen_model
  RankCosts costs;
  const std::vector<Stage>& stages;
};

// The stage `index` of `layout`, which has all but its stages. It recomputes as gradient_checkpointing says, keeping as
// much as the limits allow.
StagePlan plan_stage(const Workload& work, const Layout& layout, const RankCosts& costs, const Stage& stage, int index,
                     const MemoryLimits& limits);

}  // namespace longhaul

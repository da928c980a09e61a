#pragma once

#include <optional>
#include <vector>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/shortage.hpp"
#include "longhaul/rundir/allocations.hpp"

// What a plan can learn from the run that its config would continue. It needs no hold on the run directory.
namespace longhaul::rundir {

struct Pace {
  Layout layout;
  int64_t steps = 0;
  double step_seconds = 0;  // their mean, with the saves and evaluations among them
};

struct Past {
  std::optional<checkpoint::Manifest> resumed;  // of the newest resumable checkpoint, unverified
  int64_t steps_done = 0;                       // that the next launch need not train again
  int64_t checkpoints = 0;
  std::vector<Pace> paces;  // of the allocations that logged a step, the latest first
  std::vector<Shortage> shortages;
};

Past read_past(const RunConfig& config);

}  // namespace longhaul::rundir

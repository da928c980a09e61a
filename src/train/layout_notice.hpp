#pragma once

#include "longhaul/plan/choose.hpp"
#include "longhaul/rundir/allocations.hpp"
#include "longhaul/train/hardware.hpp"

namespace longhaul::train {

// Collective, before any weights are loaded. Says which layout is taken and why, and on a GPU checks the kernels at its
// sizes. If a new run leaves the sizes to be chosen and nothing fits, that is thrown as cluster::Agreed.
void accept_layout(const Workload& work, const LayoutChoice& choice, const Hardware& hardware,
                   const cluster::Cluster& cluster);

// For `status`, the report and later plans.
rundir::Layout record_of(const LayoutChoice& choice, const Hardware& hardware);

}  // namespace longhaul::train

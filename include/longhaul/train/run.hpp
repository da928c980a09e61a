#pragma once

#include "longhaul/base/error.hpp"
#include "longhaul/cluster/cluster.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul::train {

// One launch of a run: starts it, resumes it, or finds it finished. Collective; throws cluster::Agreed.
ExitCode run(const RunConfig& config, const cluster::Cluster& cluster);

}  // namespace longhaul::train

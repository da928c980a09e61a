#pragma once

#include "longhaul/base/error.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/cluster.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul::train {

// The failure of a launch that had begun to write the run directory, and has left its reason there.
class FailedUnderWay : public cluster::Agreed {
 public:
  using Agreed::Agreed;
};

// One launch of a run: starts it, resumes it, or finds it finished. Collective; throws cluster::Agreed.
ExitCode run(const RunConfig& config, const cluster::Cluster& cluster);

}  // namespace longhaul::train

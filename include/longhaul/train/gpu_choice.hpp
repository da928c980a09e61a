#pragma once

#include <string>
#include <vector>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/kernels/device.hpp"

namespace longhaul::train {

// For each rank of a node, the place in its own list of the GPU that it takes. GPUs are named by UUID, since ranks may
// see different ones, or number them differently. No GPU gets more ranks than it must.
std::vector<int> assign_gpus(const std::vector<std::vector<std::string>>& visible);

struct GpuChoice {
  int gpu = 0;      // among those of this rank's survey
  int sharers = 1;  // the ranks on that GPU, this one included
};

// Collective over `world`, of which `node` is this rank's part. Failures are thrown as cluster::Agreed: bad input where
// ranks would have to share without `may_share`, and a failure that names the host where a node has lost GPUs.
GpuChoice choose_gpu(const kernels::GpuSurvey& survey, bool may_share, const cluster::Communicator& world,
                     const cluster::Communicator& node);

}  // namespace longhaul::train

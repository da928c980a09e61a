#pragma once

#include <memory>

#include "longhaul/comm/group.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/allocation.hpp"

namespace longhaul::train {

// This rank's device and transport. Making it is collective, and refusals are thrown as cluster::Agreed.
struct Hardware {
  Hardware(const RunConfig& config, const cluster::Cluster& cluster);

  bool is_gpu() const { return device->place().is_cuda(); }

  std::unique_ptr<kernels::Device> device;
  std::unique_ptr<comm::Transport> transport;
  Allocation allocation;     // the same on all ranks: each figure is the least of any
  bool shares_gpus = false;  // on any node
};

}  // namespace longhaul::train

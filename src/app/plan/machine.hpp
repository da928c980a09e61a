#pragma once

#include <optional>
#include <string>
#include <vector>

#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/shortage.hpp"

namespace longhaul::app {

// The flags of `plan` that describe a cluster.
struct MachineFlags {
  explicit MachineFlags(CommandLine& line);  // takes them from it

  std::vector<int> rank_counts(int ranks_per_node) const;  // rising; several for a range of nodes

  std::optional<int> ranks, gpus_per_node, ranks_per_node;
  int fewest_nodes = 0, most_nodes = 0;  // 0 where only the ranks are given
  const GpuModel* gpu = nullptr;
  std::optional<double> gpu_memory, host_memory;  // bytes of a GPU, and of a node
  std::optional<double> network;                  // bytes a second of a node, each way
  double time_limit = 0;                          // seconds
};

// The nodes that a plan is for, with what the flags leave open filled in.
class Machine {
 public:
  // `last_device` names what the run last trained on, if it has.
  Machine(const MachineFlags& flags, const RunConfig& run, const std::string& last_device);

  const GpuModel* gpu() const { return gpu_; }  // null for CPUs
  int ranks_per_node() const { return ranks_per_node_; }
  Allocation allocation(int ranks) const;
  MemoryBytes capacity(int ranks) const;
  bool is_like(const std::string& device_name) const;

 private:
  MachineFlags flags_;
  const GpuModel* gpu_ = nullptr;
  double gpu_memory_ = 0;
  std::optional<double> device_memory_;  // the key
  int ranks_per_node_ = 1;
};

}  // namespace longhaul::app

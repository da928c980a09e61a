#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "longhaul/cluster/cluster.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/rundir/past.hpp"

namespace longhaul::app {

// What `train` would compute, as far as it can be told without ranks or weights.
struct Job {
  explicit Job(const CommandLine& line);

  // Collective. A plan can do without the data, and never reads a stream: rows are then taken to be full.
  void measure_data(const cluster::Cluster& cluster);

  // Warns of what `train` would find in the weights, if the model has any. Returns the bytes of final/.
  double check_weights() const;

  Workload on(const Allocation& allocation) const;  // some keys derive the batch from the ranks
  std::optional<int64_t> steps(int64_t global_batch) const;
  int64_t checkpoint_bytes() const;

  Workload work;
  std::filesystem::path directory;  // the model's
  rundir::Past past;
  std::optional<int64_t> rows;
};

}  // namespace longhaul::app

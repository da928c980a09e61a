#pragma once

#include <memory>
#include <string>

#include "longhaul/cluster/communicator.hpp"

namespace longhaul::cluster {

// MPI's lifetime, and where this rank stands. Without a launcher the world is one rank. Mutes the log on all but rank
// 0.
class Cluster {
 public:
  Cluster();
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  const Communicator& world() const;
  const Communicator& node() const;  // the ranks that share this rank's memory
  int node_count() const;
  const std::string& host(int rank) const;

  // This rank's share of the cores: its affinity mask and CPU quota, divided among the ranks that share them.
  // OMP_NUM_THREADS overrides it.
  int compute_threads() const;

  // Prints the message with this rank and host, and ends every rank with exit code 1.
  [[noreturn]] void abort(const std::string& message) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Every core that this process may use, for work during which the other ranks sleep.
int usable_cores();

// Compute threads for a command that runs without other ranks: those cores, or OMP_NUM_THREADS.
int threads_when_alone();

// Host memory that can still be taken on this node, within the job's cgroup limit.
int64_t available_host_bytes();

// Host memory that the job may use on this node, whatever is in use now: the node's, less the system's share, or the
// limit of its cgroup or of Slurm.
int64_t total_host_bytes();

}  // namespace longhaul::cluster

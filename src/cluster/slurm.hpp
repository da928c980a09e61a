#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace longhaul::cluster {

// The task count of the job step, if srun started this program as one of its tasks. Ask before MPI_Init.
std::optional<int64_t> srun_task_count();

// The memory that the job has on this node by --mem or --mem-per-cpu, which not every site enforces with a cgroup.
std::optional<int64_t> granted_bytes();

// Slurm's [[days-]hours:]minutes:seconds, or infinity for UNLIMITED.
std::optional<double> parse_slurm_duration(const std::string& text);

// The end of this process's Slurm job. Outside a job it never comes.
class TimeLimit {
 public:
  TimeLimit();

  // Asks Slurm again before it says yes, since `scontrol update` may have raised the limit.
  bool is_within(double seconds);

 private:
  void ask_slurm();
  double seconds_left() const;

  double end_s_;               // on the clock of seconds_since_start()
  bool is_confirmed_ = false;  // the last answer was yes
};

}  // namespace longhaul::cluster

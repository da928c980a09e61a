#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "longhaul/cluster/communicator.hpp"

namespace longhaul::cluster {

struct StopRules {
  std::optional<double> duration_s;  // counted from the start of the process
  std::filesystem::path stop_file;   // asks for a stop by existing; the caller removes it
};

// The one decision to stop, from signals on any rank, the stop file, the duration and the Slurm time limit.
// While it lives, agree_patiently() obeys its rules too. There is one at a time.
class StopVote {
 public:
  StopVote(const Communicator& ranks, StopRules rules);
  ~StopVote();

  // One reduction. All ranks get the same reason to stop, or none. A deadline counts once it leaves too little time
  // for the work until the next vote and a save, as rank 0 measured them. The job scripts read these reasons; of
  // several, the earliest here wins: "longhaul stop", "SIGTERM on rank 3" (then SIGINT, SIGUSR2, SIGUSR1),
  // "the Slurm time limit", "exit_duration_in_mins".
  std::optional<std::string> vote(double next_work_s, double save_s);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace longhaul::cluster

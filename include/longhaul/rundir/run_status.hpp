#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/rundir/allocations.hpp"
#include "longhaul/rundir/log_reader.hpp"

// A run seen from outside. `directory` is an output_dir, or one of the folders that add_version makes in it.
namespace longhaul::rundir {

// What status.json holds.
struct RunStatus {
  std::string state = "none";  // or running, stopped, finished, failed; a killed run has failed
  int64_t global_step = 0;
  std::string reason;
  double time = 0;  // when it was written
};

struct RunOverview : RunStatus {
  bool was_killed = false;
  std::string holder;  // the live launch: "process 4242 on node07 (Slurm job 17)"
  std::filesystem::path log_file, args_file;
  std::filesystem::path checkpoint;  // the newest that looks resumable, without reading its values
  int64_t checkpoint_step = 0;
  std::optional<int64_t> last_step;             // on a stream, an estimate
  std::optional<LogLine> training, evaluation;  // the latest of each that has a loss
  std::optional<LogLine> baseline, best;        // the evaluations of step 0 and of the best step
  std::optional<double> seconds_left;           // of training, at the latest pace
  Allocations allocations;
};

RunOverview read_run_status(const std::filesystem::path& directory);
std::string to_json(const RunOverview& run);

// Asks the live launch to save and stop, and describes it; nothing if there is none.
std::optional<std::string> request_stop(const std::filesystem::path& directory);

}  // namespace longhaul::rundir

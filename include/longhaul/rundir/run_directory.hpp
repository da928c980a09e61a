#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/rundir/allocations.hpp"

namespace longhaul::rundir {

// One launch's hold on output_dir. A launch that ends before begin() leaves the directory as it was.
class RunDirectory {
 public:
  // Collective: creates output_dir, takes its lock and reads what earlier launches left. Refuses by cluster::Agreed.
  RunDirectory(const RunConfig& config, const cluster::Communicator& ranks);
  ~RunDirectory();

  // Where this launch writes: output_dir, or with add_version a folder in it that exists only after begin().
  const std::filesystem::path& path() const;

  // Appears when `longhaul stop` is run on this launch. No other launch has the same.
  std::filesystem::path stop_file() const;

  // The step at which the latest launch finished, if it did and its final/ is whole.
  std::optional<int64_t> finished_step() const;

  // The run's checkpoints, newest first and unverified. `resume_from_checkpoint: never` or a path begins another run,
  // which has none and is not finished, unless the latest launch asked the same: then this one continues it.
  const std::vector<std::filesystem::path>& checkpoints() const;

  // A step at which the run is known to have had a checkpoint, whether or not that is still there; else 0.
  int64_t saved_step() const;

  // Collective. True at the one call which finds that output_dir has been moved: from then on path() leads this
  // process into its new place. The launch must then end by refuse_if_moved(), which throws cluster::Agreed: requeued,
  // the job would begin again at the old place.
  bool follow_move();
  bool has_moved() const;
  void refuse_if_moved();

  // For a rank, any rank, that is about to abort the job after begin(). Never communicates or throws.
  void record_abort(int64_t step, const std::string& reason);

  // The rest act on rank 0 only and never communicate.

  // This launch trains on from `step`: sets aside what the run must not come back to, cuts the log back to `step`,
  // writes args.json and marks the run as running. It can throw, so call it inside cluster::agree.
  void begin(int64_t step, const std::string& args_json, const Layout& layout = {}, const Subject& subject = {});

  // So that a later launch can tell a purge from a run that never saved.
  void note_checkpoint(int64_t step);

  // Replaces the subject's. It is stored with the launch's last status.
  void set_data_summary(const std::string& summary);

  // These two only warn when they cannot write. Lines that found no room go out with the next ones. The log is also
  // TensorBoard's source, and takes one evaluation a step.
  // Before begin(), set_status records only why a launch stopped.
  void append_log(const std::string& json_line);
  void set_status(const std::string& state, int64_t step, const std::string& reason);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace longhaul::rundir

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "longhaul/rundir/run_status.hpp"

#include "rundir/event_file.hpp"
#include "rundir/run_log.hpp"

namespace longhaul::rundir {

// Writes what a launch tells its watchers: the log, the status, its allocation and TensorBoard's events. Training does
// not depend on any of them, so a failure to write only warns, once for each spell of failures.
class Recorder {
 public:
  // The last of the allocations is this launch's.
  Recorder(std::filesystem::path folder, Allocations allocations);

  // `events` is the directory for event files, if they are wanted.
  void begin(const std::string& args_json, const std::optional<std::filesystem::path>& events);

  void move_to(std::filesystem::path folder);
  void note_checkpoint(int64_t step);
  void append_log(const std::string& text);
  void set_status(const RunStatus& status);
  void end_allocation(const RunStatus& status);  // part of a last set_status
  void set_data_summary(const std::string& summary) { allocations_.subject.data_summary = summary; }

  void or_warn(std::string_view file, const std::function<void()>& write);

 private:
  void flush(bool durable);
  void flush_events();

  std::filesystem::path folder_;
  Allocations allocations_;
  std::optional<LogWriter> log_;  // from begin() on
  std::optional<EventFile> events_;
  std::optional<int64_t> evaluated_step_;
  std::set<std::string_view> failing_;
};

}  // namespace longhaul::rundir

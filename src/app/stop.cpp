#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/rundir/run_status.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {

ExitCode stop(CommandLine line) {  // NOLINT(performance-unnecessary-value-param): the table's signature
  const std::filesystem::path directory = only_directory(line, "stop DIR");
  if (const std::optional<std::string> holder = rundir::request_stop(directory)) {
    log::info("asked ", *holder, " to save and stop");
  } else {
    log::info("nothing is running in ", directory.string(), "; a job that waits in the queue needs scancel");
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app

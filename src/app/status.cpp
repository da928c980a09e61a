#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/report/report.hpp"

#include "app/arguments.hpp"
#include "app/several_runs.hpp"

namespace longhaul::app {

ExitCode status(CommandLine line) {
  const bool as_json = take_switch(line, "json");
  if (const std::vector<report::NamedRun> runs = several_runs(line); !runs.empty()) {
    std::cout << (as_json ? printable(report::comparison_json(runs)) + '\n' : report::comparison_text(runs));
    return ExitCode::finished;
  }
  const std::filesystem::path directory = run_argument(line, "status DIR...|CONFIG.yaml [--json]");
  const rundir::RunOverview run = rundir::read_run_status(directory);
  if (as_json) {
    std::cout << printable(rundir::to_json(run)) << '\n';
  } else if (run.state == "none") {
    std::cout << "no run in " << printable_line(directory.string()) << '\n';
  } else {
    std::cout << report::status_text(run);
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app

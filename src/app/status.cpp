#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/report/report.hpp"

#include "app/run_argument.hpp"

namespace longhaul::app {

ExitCode status(CommandLine line) {
  const std::string json = line.take("json").value_or("false");
  if (json != "true" && json != "false") line.positional.push_back(json);  // `--json DIR`
  const std::filesystem::path directory = run_argument(line, "status DIR|CONFIG.yaml [--json]");
  const store::RunOverview run = store::read_run_status(directory);
  if (json != "false") {
    std::cout << store::to_json(run) << '\n';
  } else if (run.state == "none") {
    std::cout << "no run in " << directory.string() << '\n';
  } else {
    std::cout << report::status_text(run);
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app

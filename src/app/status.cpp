#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/store/run_status.hpp"

namespace longhaul::app {
namespace {

// The run is named by its directory, or by the very arguments of `train`.
std::filesystem::path output_dir(const CommandLine& line) {
  if (line.positional.size() == 1 && line.flags.empty()) {
    std::filesystem::path given = line.positional[0];
    const bool is_config =
        std::filesystem::is_regular_file(given) || given.extension() == ".yaml" || given.extension() == ".yml";
    if (!is_config) return given;
  }
  const RunConfig config = load_config(line);
  if (config.output_dir.empty()) refuse("output_dir is not set; usage: longhaul status DIR|CONFIG.yaml [--json]");
  return config.output_dir;
}

}  // namespace

ExitCode status(CommandLine line) {
  const std::string json = line.take("json").value_or("false");
  if (json != "true" && json != "false") line.positional.push_back(json);  // `--json DIR`
  const std::filesystem::path directory = output_dir(line);
  const store::RunStatus run = store::read_run_status(directory);
  if (json != "false") {
    std::cout << store::to_json(run) << '\n';
  } else if (run.state == "none") {
    std::cout << "no run in " << directory.string() << '\n';
  } else {
    std::cout << run.state << " at step " << run.global_step << (run.reason.empty() ? "" : ": ") << run.reason << '\n'
              << (run.checkpoint_step > 0 ? str("newest resumable checkpoint: step ", run.checkpoint_step)
                                          : "no resumable checkpoint")
              << '\n';
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app

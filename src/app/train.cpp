#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/rundir/refusal.hpp"
#include "longhaul/train/run.hpp"

#include "app/missing_mount.hpp"
#include "base/paths.hpp"
#include "config/settings.hpp"

namespace longhaul::app {
namespace {

// As far as a config that does not load still tells it.
std::string output_dir_named_by(const CommandLine& line) try {
  if (const std::optional<std::string> flag = CommandLine(line).take("output_dir")) return expand_home(*flag);
  if (line.positional.empty() || !std::filesystem::is_regular_file(line.positional[0])) return "";
  for (const Setting& setting : read_settings(line.positional[0])) {
    if (setting.name == "output_dir" && setting.value.is_string()) return expand_home(setting.value.get<std::string>());
  }
  return "";
} catch (const std::exception&) {
  return "";
}

// Whoever names a tracker would wait in vain for its page to fill.
void note_trackers(const RunConfig& config) {
  std::vector<std::string> trackers = config.report_to;
  std::erase_if(trackers, [](const std::string& name) { return name == "tensorboard" || name == "none"; });
  if (trackers.empty()) return;
  log::info("note: report_to: nothing goes to ", join(trackers), " from here; send the run from a login node with ",
            "jobs/sync-tracker.py, or import the event files in runs/ (docs/watching.md)");
}

// `config` is null if that is what could not be read.
[[noreturn]] void end_before_training(const cluster::Agreed& agreed, const CommandLine& line, const RunConfig* config,
                                      const cluster::Cluster& cluster) {
  ExitCode code = agreed.code();
  std::string message = agreed.what();
  if (code == ExitCode::bad_input) {
    const auto blame =
        config != nullptr ? missing_mount(*config, message, cluster) : missing_mount(line, message, cluster);
    if (blame) code = ExitCode::failed;
    message = blame.value_or(message);
  }
  if (cluster.world().is_root() && code != ExitCode::stopped) {
    rundir::record_refusal(config != nullptr ? config->output_dir : output_dir_named_by(line), code, message);
  }
  throw cluster::Agreed(code, message);
}

}  // namespace

ExitCode train(CommandLine line, const cluster::Cluster& cluster) {
  RunConfig config;
  try {
    cluster::agree(cluster.world(), "reading the config", [&] { config = load_config(line); });
  } catch (const cluster::Agreed& agreed) {
    end_before_training(agreed, line, nullptr, cluster);
  }
  note_trackers(config);
  try {
    const ExitCode code = longhaul::train::run(config, cluster);
    if (cluster.world().is_root()) rundir::clear_refusal(config.output_dir);
    return code;
  } catch (const longhaul::train::FailedUnderWay&) {
    throw;
  } catch (const cluster::Agreed& agreed) {
    end_before_training(agreed, line, &config, cluster);
  }
}

}  // namespace longhaul::app

#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/train/evaluate_model.hpp"

#include "base/json.hpp"

namespace longhaul::app {

ExitCode eval(CommandLine line, const cluster::Cluster& cluster) {
  RunConfig config;
  cluster::agree(cluster.world(), "reading the config", [&] { config = load_config(line); });
  const longhaul::train::Evaluation result = longhaul::train::evaluate_model(config, cluster);
  if (!cluster.world().is_root()) return ExitCode::finished;
  Json json = longhaul::train::fields_of(result, "eval_", is_supervised(config));
  json["eval_targets"] = result.targets;
  json["format_version"] = 1;
  std::cout << printable(json.dump()) << '\n';
  return ExitCode::finished;
}

}  // namespace longhaul::app

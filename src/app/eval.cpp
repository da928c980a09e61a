#include <cmath>
#include <iostream>

#include "longhaul/app/commands.hpp"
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
  Json json{{"eval_loss", result.loss},
            {"eval_perplexity", std::exp(result.loss)},
            {"eval_token_acc", result.token_accuracy},
            {"eval_targets", result.targets},
            {"format_version", 1}};
  if (!is_supervised(config)) json.erase("eval_perplexity");
  for (const auto& [name, mean] : result.metrics) json["eval_" + name] = mean.value();
  std::cout << json.dump() << '\n';
  return ExitCode::finished;
}

}  // namespace longhaul::app

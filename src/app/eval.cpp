#include <iostream>
#include <optional>
#include <utility>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/train/evaluate_model.hpp"

#include "app/named_model.hpp"
#include "base/json.hpp"

namespace longhaul::app {

ExitCode eval(CommandLine line, const cluster::Cluster& cluster) {
  const cluster::Communicator& world = cluster.world();
  std::optional<NamedModel> model;
  cluster::agree(world, "finding the model",
                 [&] { model.emplace(std::move(line), NamedModel::Purpose::evaluating, world.rank(), world.size()); });
  model->check_ranks_agree(world);
  const RunConfig& config = model->config();
  const longhaul::train::Evaluation result = longhaul::train::evaluate_model(config, model->weights(), cluster);
  if (!world.is_root()) return ExitCode::finished;
  Json json = longhaul::train::fields_of(result, "eval_", is_supervised(config));
  json["eval_targets"] = result.targets;
  json["format_version"] = 1;
  if (std::cout << printable(json.dump()) << '\n' << std::flush) return ExitCode::finished;
  log::info("error: cannot write to standard output; the result is ", printable(json.dump()));
  return ExitCode::failed;
}

}  // namespace longhaul::app

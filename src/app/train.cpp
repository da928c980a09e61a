#include "longhaul/app/commands.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/train/run.hpp"

namespace longhaul::app {

ExitCode train(CommandLine line, const cluster::Cluster& cluster) {
  RunConfig config;
  cluster::agree(cluster.world(), "reading the config", [&] { config = load_config(line); });
  return longhaul::train::run(config, cluster);
}

}  // namespace longhaul::app

#include "longhaul/app/commands.hpp"
#include "longhaul/app/model_facts.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/signals.hpp"
#include "longhaul/data/cache.hpp"

namespace longhaul::app {

ExitCode prepare(CommandLine line, const cluster::Cluster& cluster) {
  cluster::install_stop_handlers();  // so that a half-written file is taken away
  cluster::agree_patiently(cluster.world(), "preparing the dataset", [&] {
    if (!cluster.world().is_root()) return;
    const RunConfig config = load_config(line);
    data::prepare_rows(config, read_model_facts(config), cluster::usable_cores());
  });
  return ExitCode::finished;
}

}  // namespace longhaul::app

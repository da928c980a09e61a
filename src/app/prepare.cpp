#include "longhaul/app/commands.hpp"
#include "longhaul/app/model_facts.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/signals.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/data/cache.hpp"
#include "longhaul/data/samples.hpp"
#include "longhaul/plan/lengths.hpp"
#include "longhaul/rundir/begun.hpp"

namespace longhaul::app {

ExitCode prepare(CommandLine line, const cluster::Cluster& cluster) {
  cluster::install_stop_handlers();  // so that a half-written file is taken away
  cluster::agree_patiently(cluster.world(), "preparing the dataset", [&] {
    if (!cluster.world().is_root()) return;
    RunConfig config = load_resolved_config(line);
    config.max_length = read_model_facts(as_if_begun(config)).max_length;
    config = rundir::as_continued(config);
    const data::ModelFacts model = read_model_facts(config);
    if (!config.dataset.empty() || config.val_dataset.empty()) {
      if (config.streaming) {
        data::check_data_keys(config, model);
        log::info("data: with streaming, the training data is tokenized during the run and has no cache");
      } else {
        settle_lengths(config, data::prepare_rows(config, model, cluster::usable_cores()).size());
      }
    }
    if (data::has_validation(config)) {
      data::prepare_rows(config, model, cluster::usable_cores(), data::Split::validation);
    }
  });
  return ExitCode::finished;
}

}  // namespace longhaul::app

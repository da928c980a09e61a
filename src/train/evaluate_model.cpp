#include "longhaul/train/evaluate_model.hpp"

#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/watchdog.hpp"

#include "train/inputs.hpp"
#include "train/layout_notice.hpp"
#include "train/validation.hpp"

namespace longhaul::train {
namespace {

constexpr int64_t kMicroBatchesBetweenMeetings = 64;  // so that no rank waits long enough to look hung

}  // namespace

Evaluation evaluate_model(const RunConfig& config, const cluster::Cluster& cluster) {
  const cluster::Communicator& world = cluster.world();
  const cluster::Watchdog watchdog(cluster, config.collective_timeout_s, ".");
  std::optional<Inputs> inputs;
  cluster::agree(world, "reading the model", [&] {
    if (config.val_dataset.empty() && config.split_dataset_ratio == 0) {
      refuse("val_dataset is not set; give the data to evaluate on, or a dataset and split_dataset_ratio");
    }
    inputs.emplace(weights::as_it_was_trained(config), world.size());
  });
  const Hardware hardware(config, cluster);

  Workload& work = inputs->work;
  work.on_gpu = hardware.is_gpu();
  work.evaluates_only = true;
  const Validation validation(work.run, inputs->facts(), cluster);
  work.rows = data::row_lengths(*validation.dataset());
  work.global_batch = work.rows.count;  // they are all dealt at once
  const LayoutChoice choice = choose_layout(work, hardware.allocation);
  accept_layout(work, choice, hardware, cluster);
  Trainer trainer(work, choice.taken().layout, world, *hardware.device, *hardware.transport);
  trainer.load(inputs->weights.source, inputs->weights.source);
  if (inputs->teacher) trainer.load_frozen_model(inputs->teacher->source());
  const Interruption meeting{kMicroBatchesBetweenMeetings, [&](double) {
                               world.barrier("evaluating");
                               return false;
                             }};
  const Evaluation evaluation = validation.evaluate(trainer, meeting).value_or(Evaluation{});
  trainer.settle();
  return evaluation;
}

}  // namespace longhaul::train

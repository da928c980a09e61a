#include "longhaul/train/evaluate_model.hpp"

#include <utility>

#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/watchdog.hpp"
#include "longhaul/config/objective.hpp"

#include "train/dataset_rows.hpp"
#include "train/inputs.hpp"
#include "train/layout_notice.hpp"
#include "train/reference_model.hpp"
#include "train/validation.hpp"

namespace longhaul::train {
namespace {

constexpr int64_t kMicroBatchesBetweenMeetings = 64;  // so that no rank waits long enough to look hung

}  // namespace

Evaluation evaluate_model(const RunConfig& config, const std::optional<weights::Source>& trained,
                          const cluster::Cluster& cluster) {
  const cluster::Communicator& world = cluster.world();
  const cluster::Watchdog watchdog(cluster, config.collective_timeout_s, ".");
  std::optional<Inputs> inputs;
  std::optional<ReferenceModel> reference;
  cluster::agree(world, "reading the model", [&] {
    if (config.val_dataset.empty() && config.split_dataset_ratio == 0) {
      refuse("val_dataset is not set; give the data to evaluate on, or a dataset and split_dataset_ratio");
    }
    if (needs_reference(config) && config.ref_model.empty()) {
      refuse("ref_model is not set, and the model does not lie in the directory of a run that had a reference; ",
             "rlhf_type: ", config.rlhf_type,
             " compares with one, so give the model or adapter that the run began with");
    }
    inputs.emplace(weights::as_it_was_trained(config), world.size(), rundir::BegunModel(), trained);
    reference.emplace(*inputs).check_new_run();
  });
  const Hardware hardware(config, cluster);

  Workload& work = inputs->work;
  work.on_gpu = hardware.is_gpu();
  work.evaluates_only = true;
  const Validation validation(work.run, inputs->facts(), cluster);
  measure_training(work, *validation.dataset());
  work.run.global_batch_size = std::exchange(work.global_batch, work.rows.count);  // they are all dealt at once
  const LayoutChoice choice = choose_layout(work, hardware.allocation);
  accept_layout(work, choice, hardware, cluster);
  const Interruption meeting{kMicroBatchesBetweenMeetings, [&](double) {
                               world.barrier("evaluating");
                               return false;
                             }};
  if (ReferenceScores* scores = validation.reference_scores()) {
    const std::unique_ptr<Scorer> scorer = reference->load_alone(work, choice.taken().layout, hardware, cluster);
    const std::vector<int64_t> rows = all_rows(scores->dataset());
    scores->set(rows, scorer->trainer.score(rows_of(scores->dataset(), rows, nullptr), meeting).value());
    scorer->trainer.settle();
  }
  Trainer trainer(work, choice.taken().layout, world, *hardware.device, *hardware.transport);
  trainer.read_pictures_for(inputs->facts());
  trainer.load(inputs->weights.source, inputs->weights.source);
  if (inputs->teacher) trainer.load_frozen_model(inputs->teacher->source());
  const Evaluation evaluation = validation.evaluate(trainer, meeting).value_or(Evaluation{});
  trainer.settle();
  return evaluation;
}

}  // namespace longhaul::train

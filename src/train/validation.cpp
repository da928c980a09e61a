#include "train/validation.hpp"

#include <cmath>
#include <limits>
#include <set>

#include "longhaul/base/log.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"

#include "train/dataset_rows.hpp"

namespace longhaul::train {
namespace {

double value_of(const Evaluation& evaluation, const std::string& metric) {
  if (metric == "loss") return evaluation.loss;
  return metric == "token_acc" ? evaluation.token_accuracy : evaluation.metrics.at(metric).value();
}

// KTO's margin lies between two kinds of example. Every rank can read every row, so all come to the same end.
void check_both_labels(const data::Dataset& dataset) {
  std::set<int32_t> labels;
  for (int64_t row = 0; row < dataset.rows() && labels.size() < 2; ++row) {
    for (const Pair& pair : dataset.read(row).pairs) labels.insert(pair.desirable);
  }
  if (labels.size() == 2) return;
  throw cluster::Agreed(ExitCode::bad_input,
                        "metric_for_best_model: rewards/margins needs both desirable and undesirable examples in the "
                        "validation data; add some, or choose loss");
}

}  // namespace

Validation::Validation(const RunConfig& run, const data::ModelFacts& model, const cluster::Cluster& cluster)
    : run_(run),
      dataset_(data::load_validation(run, model, cluster)),
      scores_(ReferenceScores::make(run, dataset_.get())) {
  if (dataset_) {
    measure_ = str(run.metric_for_best_model, ' ', dataset_->fingerprint());
    if (rates_answers(run) && run.metric_for_best_model == "rewards/margins") check_both_labels(*dataset_);
  } else if (run.early_stop_interval || exports_best()) {
    throw cluster::Agreed(ExitCode::bad_input,
                          str(run.early_stop_interval ? "early_stop_interval" : "load_best_model_at_end",
                              " needs evaluations; set val_dataset or split_dataset_ratio"));
  } else if (run.eval_steps > 0) {
    log::info("note: there is no val_dataset or split_dataset_ratio, so eval_steps has nothing to evaluate");
  }
}

void Validation::adopt(checkpoint::Progress& progress) const {
  if (!dataset_ || progress.best.measure == measure_) return;
  if (progress.best.step > 0)
    log::info("note: the validation data or its metric has changed, so the best evaluation is forgotten");
  progress.best = {.latest_step = progress.best.latest_step, .measure = measure_};
}

bool Validation::is_due(const checkpoint::Progress& progress, bool is_last_step) const {
  const int64_t interval = run_.eval_steps.value_or(run_.save_steps);
  return dataset_ && progress.step > progress.best.latest_step &&
         (is_last_step || (interval > 0 && progress.step % interval == 0));
}

std::optional<Evaluation> Validation::evaluate(Trainer& trainer, const Interruption& interruption) const {
  const Stopwatch watch;
  const StepRows rows = rows_of(*dataset_, all_rows(*dataset_), scores_.get());
  const std::optional<StepResult> result = trainer.evaluate(rows, interruption);
  if (!result) return std::nullopt;
  if (result->targets == 0) {  // every record's picture is broken
    return Evaluation{.loss = std::numeric_limits<double>::quiet_NaN(), .seconds = watch.seconds()};
  }
  return Evaluation{result->loss, result->correct / static_cast<double>(result->targets), watch.seconds(),
                    result->targets, result->metrics};
}

void Validation::record(const Evaluation& evaluation, checkpoint::Progress& progress) const {
  checkpoint::Best& best = progress.best;
  const bool by_loss = run_.metric_for_best_model == "loss";
  const double value = evaluation.targets > 0 ? value_of(evaluation, run_.metric_for_best_model) : 0;
  const bool is_better = best.step == 0 || (by_loss ? value < best.value : value > best.value);
  best.latest_step = progress.step;
  ++best.evaluations_since;
  if (is_better && std::isfinite(evaluation.loss)) best = {progress.step, value, 0, progress.step, measure_};
}

bool Validation::may_stop_early(const checkpoint::Progress& progress) const {
  return run_.early_stop_interval && is_due(progress, false) &&
         progress.best.evaluations_since + 1 >= *run_.early_stop_interval;
}

bool Validation::stops_early(const checkpoint::Progress& progress) const {
  return run_.early_stop_interval && progress.best.measure == measure_ &&
         progress.best.evaluations_since >= *run_.early_stop_interval;
}

}  // namespace longhaul::train

#pragma once

#include <memory>
#include <optional>

#include "longhaul/data/dataset.hpp"
#include "longhaul/train/evaluation.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/reference_scores.hpp"

namespace longhaul::train {

// A run's validation data, if it has any: when it is evaluated, and what follows from that.
class Validation {
 public:
  // Collective, and so is destroying it. `run` must outlive it. Failures are thrown as cluster::Agreed.
  Validation(const RunConfig& run, const data::ModelFacts& model, const cluster::Cluster& cluster);

  const data::Dataset* dataset() const { return dataset_.get(); }

  // To be filled before evaluate(), if the run has a reference; else null.
  ReferenceScores* reference_scores() const { return scores_.get(); }

  // Forgets a best value that was measured on other data, or by another metric.
  void adopt(checkpoint::Progress& progress) const;

  // A stop may come between a step and its evaluation, which is then the first thing that the next launch does.
  bool is_due(const checkpoint::Progress& progress, bool is_last_step) const;

  // Whether the model is evaluated before its first step. That is never the best, and no early stop counts it.
  bool wants_baseline() const;

  // Collective. Nothing if it was given up. With eval_iters, the run's global_batch_size must have been resolved.
  std::optional<Evaluation> evaluate(Trainer& trainer, const Interruption& interruption = {}) const;

  void record(const Evaluation& evaluation, checkpoint::Progress& progress) const;
  bool stops_early(const checkpoint::Progress& progress) const;
  bool may_stop_early(const checkpoint::Progress& progress) const;  // by the evaluation that this step is due

  // Whether final/ is to be the best checkpoint, not the last.
  bool exports_best() const { return run_.load_best_model_at_end.value_or(run_.early_stop_interval.has_value()); }

 private:
  const RunConfig& run_;
  std::unique_ptr<data::Dataset> dataset_;
  std::unique_ptr<ReferenceScores> scores_;
  std::string measure_;
};

}  // namespace longhaul::train

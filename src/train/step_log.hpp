#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "longhaul/base/stopwatch.hpp"
#include "longhaul/train/evaluation.hpp"

#include "train/launch.hpp"
#include "train/progress_line.hpp"

namespace longhaul::train {

// Writes logging.jsonl and the progress line. A logged step carries the means since the one before.
class StepLog {
 public:
  explicit StepLog(const Launch& launch) : launch_(launch), line_(launch.cluster.world().is_root()) {}

  // Collective. `progress` already counts this step.
  void record(const StepResult& result, double learning_rate, checkpoint::Progress& progress);

  // Never communicates. Call it after that step's record(), once progress.best counts this evaluation.
  void record_evaluation(const Evaluation& evaluation, const checkpoint::Progress& progress);
  void record_baseline(const Evaluation& evaluation, const checkpoint::Progress& progress);

  // A line on standard error, clear of the progress line. Any thread may say one.
  void say(const std::string& message);

 private:
  // This launch's steps since the last logged one.
  struct Window {
    double steps = 0, tokens = 0, flops = 0, own_flops = 0;
    Stopwatch watch;
    double evaluation_seconds = 0;
    std::optional<double> picture_wait_seconds;  // if a step had pictures

    double training_seconds() const { return std::max(1e-6, watch.seconds() - evaluation_seconds); }
  };

  bool has_perplexity() const;
  void show_evaluation(const Evaluation& evaluation, const checkpoint::Progress& progress);
  void write(const StepResult& result, double learning_rate, checkpoint::Progress& progress);
  std::optional<int> lagging_rank(double busy_seconds);

  const Launch& launch_;
  ProgressLine line_;
  Window window_, whole_;
  std::optional<Evaluation> unlogged_baseline_;  // it joins the first step's line
  std::set<int> named_slow_;
};

}  // namespace longhaul::train

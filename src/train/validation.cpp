#include "train/validation.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/cadence.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/objective/preference.hpp"

#include "train/dataset_rows.hpp"
#include "train/portions.hpp"

namespace longhaul::train {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr uint64_t kSubsetStream = 0x6576616c;  // keeps this order apart from those of the training data

struct Section {
  std::string name;  // empty if it is all of the data
  std::vector<int64_t> rows;
};

// With eval_iters, each keeps the same share of its rows, and at least one. They are drawn, since packing sorts.
std::vector<Section> sections_to_evaluate(const data::Dataset& dataset, const RunConfig& run) {
  data::Sections stored = dataset.sections();
  if (stored.ends.empty()) stored = {.names = {""}, .ends = {dataset.rows()}};
  std::vector<Section> sections;
  int64_t first = 0;
  for (size_t at = 0; at < stored.ends.size(); first = stored.ends[at++]) {
    if (stored.ends[at] == first) continue;
    auto section = std::ranges::find(sections, stored.names[at], &Section::name);  // an entry may be given twice
    if (section == sections.end()) section = sections.insert(section, {.name = stored.names[at]});
    for (int64_t row = first; row < stored.ends[at]; ++row) section->rows.push_back(row);
  }
  const int64_t most = run.eval_iters ? *run.eval_iters * run.global_batch_size : dataset.rows();
  if (most >= dataset.rows()) return sections;
  for (Section& section : sections) {
    std::vector<int64_t> drawn =
        random_permutation(random_bits(run.data_seed, kSubsetStream), std::ssize(section.rows));
    drawn.resize(std::max<int64_t>(1, std::ssize(drawn) * most / dataset.rows()));
    for (int64_t& row : drawn) row = section.rows[row];
    section.rows = std::move(drawn);
  }
  return sections;
}

int64_t pairs_of(const StepRows& rows) {
  int64_t pairs = 0;
  for (const RowSize& size : rows.sizes) pairs += size.pairs;
  return pairs;
}

// NaN where the rows that eval_iters leaves cannot give it.
double value_of(const Evaluation& evaluation, const std::string& metric) {
  if (metric == "loss") return evaluation.loss;
  if (metric == "token_acc") return evaluation.token_accuracy;
  return evaluation.metrics.contains(metric) ? evaluation.metrics.at(metric).value() : kNan;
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
    const std::string& joint = dataset_->sections().joint_fingerprint;
    measure_ = str(run.metric_for_best_model, ' ', joint.empty() ? dataset_->fingerprint() : joint,
                   run.eval_iters ? str(", eval_iters ", *run.eval_iters) : "");
    if (rates_answers(run) && run.metric_for_best_model == "rewards/margins") check_both_labels(*dataset_);
  } else if (run.early_stop_interval || exports_best()) {
    throw cluster::Agreed(ExitCode::bad_input,
                          str(run.early_stop_interval ? "early_stop_interval" : "load_best_model_at_end",
                              " needs evaluations; set val_dataset or split_dataset_ratio"));
  } else if (run.eval_steps > 0 || run.eval_on_start == true) {
    log::info("note: there is no val_dataset or split_dataset_ratio, so ",
              run.eval_steps > 0 ? "eval_steps" : "eval_on_start", " has nothing to evaluate");
  }
}

void Validation::adopt(checkpoint::Progress& progress) const {
  if (!dataset_ || progress.best.measure == measure_) return;
  if (progress.best.step > 0)
    log::info("note: the validation data or its metric has changed, so the best evaluation is forgotten");
  progress.best = {.latest_step = progress.best.latest_step, .measure = measure_};
}

bool Validation::is_due(const checkpoint::Progress& progress, bool is_last_step) const {
  return dataset_ && evaluates(run_) && progress.step > progress.best.latest_step &&
         (is_last_step || evaluation_cadence(run_).is_due(progress.step, progress.next_row));
}

bool Validation::wants_baseline() const { return dataset_ && run_.eval_on_start.value_or(evaluates(run_)); }

std::optional<Evaluation> Validation::evaluate(Trainer& trainer, const Interruption& interruption) const {
  const Stopwatch watch;
  const std::vector<Section> sections = sections_to_evaluate(*dataset_, run_);
  double rows = 0;
  for (const Section& section : sections) rows += static_cast<double>(section.rows.size());
  Portions portions(interruption, rows);
  Evaluation evaluation;
  Mean loss;
  double correct = 0, done = 0;
  for (const Section& section : sections) {
    if (done > 0 && interruption.wanted && interruption.wanted(done / rows)) return std::nullopt;
    done += static_cast<double>(section.rows.size());
    const StepRows taken = rows_of(*dataset_, section.rows, scores_.get());
    const std::optional<StepResult> result =
        trainer.evaluate(taken, portions.next(static_cast<double>(section.rows.size())));
    if (!result) return std::nullopt;
    const bool is_measured = result->targets > 0;  // else every record's picture is broken
    if (!section.name.empty()) evaluation.dataset_losses.emplace_back(section.name, is_measured ? result->loss : kNan);
    if (!is_measured) continue;
    const auto terms = static_cast<double>(trains_pairs(run_) ? pairs_of(taken) : result->targets);
    loss = {.sum = loss.sum + terms * result->loss, .count = loss.count + terms};
    correct += result->correct;
    evaluation.targets += result->targets;
    for (const auto& [name, mean] : result->metrics) {
      evaluation.metrics[name].sum += mean.sum;
      evaluation.metrics[name].count += mean.count;
    }
  }
  objective::Preference::complete(evaluation.metrics);
  evaluation.loss = evaluation.targets > 0 ? loss.value() : kNan;
  evaluation.token_accuracy = correct / static_cast<double>(std::max<int64_t>(1, evaluation.targets));
  evaluation.seconds = watch.seconds();
  return evaluation;
}

void Validation::record(const Evaluation& evaluation, checkpoint::Progress& progress) const {
  checkpoint::Best& best = progress.best;
  const bool by_loss = run_.metric_for_best_model == "loss";
  const double value = evaluation.targets > 0 ? value_of(evaluation, run_.metric_for_best_model) : 0;
  const bool is_better = best.step == 0 || (by_loss ? value < best.value : value > best.value);
  best.latest_step = progress.step;
  ++best.evaluations_since;
  if (is_better && std::isfinite(evaluation.loss + value)) best = {progress.step, value, 0, progress.step, measure_};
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

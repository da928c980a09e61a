#include "train/step_log.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/config/cadence.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/plan/straggler.hpp"
#include "longhaul/rundir/log_reader.hpp"

#include "base/json.hpp"

namespace longhaul::train {
namespace {

constexpr int kLogFormatVersion = 1;

double peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024;
}

double rounded(double value) { return std::round(value * 1e6) / 1e6; }

// A checkpoint keeps the metrics of the steps since the last line among its sums, each under two names.
constexpr std::string_view kSumOf = "sum of ", kCountOf = "count of ";

Metrics unlogged_metrics(const std::map<std::string, double>& sums) {
  Metrics metrics;
  for (const auto& [key, sum] : sums) {
    if (!key.starts_with(kSumOf)) continue;
    const std::string name = key.substr(kSumOf.size());
    metrics[name] = {.sum = sum, .count = sums.at(str(kCountOf, name))};
  }
  return metrics;
}

std::string preferences_in_short(const Metrics& metrics) {
  std::string text;
  if (const auto margin = metrics.find("rewards/margins"); margin != metrics.end()) {
    text += str("  margin ", fixed(margin->second.value(), 3));
  }
  if (const auto wins = metrics.find("rewards/accuracies"); wins != metrics.end()) {
    text += str("  chosen wins ", fixed(100 * wins->second.value(), 1), '%');
  }
  return text;
}

void add_loads(const std::vector<LayerLoad>& loads, Json& line) {
  if (loads.empty()) return;
  Json imbalances, unused;
  int64_t all_unused = 0;
  for (const LayerLoad& load : loads) {
    imbalances[std::to_string(load.layer)] = std::round(load.imbalance * 1e3) / 1e3;
    unused[std::to_string(load.layer)] = load.unused;
    all_unused += load.unused;
  }
  line["expert_imbalance"] = *std::max_element(imbalances.begin(), imbalances.end());
  line["unused_experts"] = all_unused;
  line["layer_imbalance"] = imbalances;
  line["layer_unused_experts"] = unused;
}

}  // namespace

void StepLog::say(const std::string& message) {
  line_.finish();
  log::line(message);
}

void StepLog::record(const StepResult& result, double learning_rate, checkpoint::Progress& progress) {
  for (Window* window : {&window_, &whole_}) {
    window->steps += 1;
    window->tokens += static_cast<double>(result.tokens);
    window->flops += result.flops;
    window->own_flops += result.own_flops;
  }
  if (result.has_pictures) {
    window_.picture_wait_seconds = window_.picture_wait_seconds.value_or(0) + result.picture_wait_seconds;
  }
  if (result.is_finite() && result.targets > 0) {
    progress.unlogged["steps"] += 1;
    progress.unlogged["loss"] += result.loss;
    progress.unlogged["correct"] += result.correct;
    progress.unlogged["targets"] += static_cast<double>(result.targets);
    for (const auto& [name, mean] : result.metrics) {
      progress.unlogged[str(kSumOf, name)] += mean.sum;
      progress.unlogged[str(kCountOf, name)] += mean.count;
    }
  }
  const int64_t step = progress.step, last = launch_.timeline.expected_last_step(step, launch_.feed.epoch());
  const bool may_be_last = step == last || launch_.validation.may_stop_early(progress);
  const bool is_due = logging_cadence(launch_.work.run).is_due(step, progress.next_row);
  const bool logged = step == 1 || may_be_last || is_due || !result.is_finite();
  const double seconds_left = whole_.watch.seconds() / whole_.steps * static_cast<double>(last - step);
  const double loss = logged && result.is_finite() && result.targets > 0
                          ? progress.unlogged["loss"] / progress.unlogged["steps"]
                          : result.loss;
  line_.show(
      str("step ", step, '/', last, "  loss ", fixed(loss, 4),
          preferences_in_short(logged ? unlogged_metrics(progress.unlogged) : result.metrics), "  grad norm ",
          fixed(result.gradient_norm, 3), "  ", with_commas(std::llround(window_.tokens / window_.training_seconds())),
          " tokens/s  ", format_duration(seconds_left), " left"),
      logged);
  if (logged) write(result, learning_rate, progress);
}

void StepLog::show_evaluation(const Evaluation& evaluation, const checkpoint::Progress& progress) {
  window_.evaluation_seconds += evaluation.seconds;
  const double perplexity = std::exp(evaluation.loss);
  line_.finish();
  line_.show(
      str("step ", progress.step, "  eval loss ", fixed(evaluation.loss, 4),
          has_perplexity() ? "  perplexity " + (perplexity < 1e9 ? fixed(perplexity, 2) : str(perplexity)) : "",
          preferences_in_short(evaluation.metrics), "  token accuracy ", fixed(100 * evaluation.token_accuracy, 1), '%',
          progress.best.step > 0 ? str("  best at step ", progress.best.step) : ""),
      true);
  line_.finish();
  for (const auto& [name, loss] : evaluation.dataset_losses) {
    line_.show(str("  ", fixed(loss, 4), " on ", printable_line(name)), true);
    line_.finish();
  }
}

bool StepLog::has_perplexity() const { return is_supervised(launch_.work.run); }

// Scripts take each line with eval_loss for a trained step's, so a baseline has such a line only where it is asked for.
void StepLog::record_baseline(const Evaluation& evaluation, const checkpoint::Progress& progress) {
  if (launch_.work.run.eval_on_start) {
    record_evaluation(evaluation, progress);
  } else {
    show_evaluation(evaluation, progress);
    unlogged_baseline_ = evaluation;
  }
  whole_ = {};  // so that it does not count as the pace of the steps
}

void StepLog::record_evaluation(const Evaluation& evaluation, const checkpoint::Progress& progress) {
  show_evaluation(evaluation, progress);
  Json line{{"global_step", progress.step}, {"epoch", rounded(launch_.feed.epoch())}};
  line.update(fields_of(evaluation, "eval_", has_perplexity()));
  line["eval_seconds"] = rounded(evaluation.seconds);
  line["best_step"] = progress.best.step;
  line["time"] = rundir::wall_time();
  line["format_version"] = kLogFormatVersion;
  launch_.directory.append_log(line.dump());
}

std::optional<int> StepLog::lagging_rank(double busy_seconds) {
  // A GPU's waits for other ranks within a layer look like its own work, so coupled GPUs cannot be told apart.
  const Mesh& mesh = launch_.layout.mesh;
  if (launch_.work.on_gpu && (launch_.layout.ranks_keep_step() || mesh.sequence_size() * mesh.size(Axis::tensor) > 1))
    return std::nullopt;
  if (mesh.experts > 1) return std::nullopt;  // the routers decide a rank's work, and not its rows
  const cluster::Communicator& world = launch_.cluster.world();
  std::vector<double> all(2 * world.size());
  all[world.rank()] = busy_seconds;
  all[world.size() + world.rank()] = window_.own_flops;
  world.sum("comparing the ranks' speed", all);
  const std::optional<Straggler> slow =
      find_straggler({all.begin(), all.begin() + world.size()}, {all.begin() + world.size(), all.end()}, mesh);
  if (!slow) return std::nullopt;
  if (named_slow_.insert(slow->rank).second) {
    say(str("warning: rank ", slow->rank, " on ", launch_.cluster.host(slow->rank), " takes ", fixed(slow->slowdown, 1),
            " times as long as its peers for the same work"));
  }
  return slow->rank;
}

void StepLog::write(const StepResult& result, double learning_rate, checkpoint::Progress& progress) {
  const cluster::Communicator& world = launch_.cluster.world();
  const double seconds = window_.training_seconds();
  const double epoch = launch_.feed.epoch();
  Json line{{"global_step", progress.step}, {"epoch", rounded(epoch)}};
  if (result.is_finite()) {
    std::map<std::string, double> sums = std::exchange(progress.unlogged, {});
    line["loss"] = sums["loss"] / std::max(1.0, sums["steps"]);
    line["grad_norm"] = result.gradient_norm;
    line["token_acc"] = sums["correct"] / std::max(1.0, sums["targets"]);
    for (const auto& [name, mean] : unlogged_metrics(sums)) line[name] = mean.value();
  } else {
    line["skipped"] = str("loss ", result.loss, ", gradient norm ", result.gradient_norm);
  }
  add_loads(result.loads, line);
  if (const std::optional<Evaluation> baseline = std::exchange(unlogged_baseline_, {})) {
    line.update(fields_of(*baseline, std::string(rundir::kBaselinePrefix), has_perplexity()));
  }
  line["learning_rate"] = learning_rate;
  line["tokens"] = progress.tokens;
  line["tokens_per_second"] = rounded(window_.tokens / seconds);
  line["step_seconds"] = rounded(seconds / window_.steps);
  if (const double peak = launch_.device.peak_flops(compute_type(launch_.work)); peak > 0) {
    line["mfu"] = rounded(window_.flops / seconds / peak / world.size());
  }

  std::array memory{static_cast<double>(launch_.device.peak_bytes()), peak_resident_bytes()};
  world.max("comparing the ranks' memory", memory);
  line["peak_device_bytes"] = std::llround(memory[0]);
  line["peak_host_bytes"] = std::llround(memory[1]);

  const PhaseTimes times = launch_.trainer.timers().take();
  for (size_t phase = 0; phase < kPhaseNames.size(); ++phase) {
    line["timers"][kPhaseNames[phase]] = rounded(times.seconds[phase] / window_.steps);
  }
  if (window_.picture_wait_seconds)
    line["picture_wait_seconds"] = rounded(*window_.picture_wait_seconds / window_.steps);
  if (const std::optional<int> rank = lagging_rank(times.busy_seconds)) {
    line["slowest_rank"] = *rank;
    line["slowest_host"] = launch_.cluster.host(*rank);
  }
  if (launch_.timeline.stream_passes()) {
    line["expected_last_step"] = launch_.timeline.expected_last_step(progress.step, epoch);
  }
  line["time"] = rundir::wall_time();
  line["format_version"] = kLogFormatVersion;
  window_ = {};
  launch_.directory.append_log(line.dump());
}

}  // namespace longhaul::train

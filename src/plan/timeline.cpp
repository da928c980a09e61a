#include "longhaul/plan/timeline.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"

namespace longhaul {
namespace {

constexpr uint64_t kRowOrderStream = 0x726f7773;  // keeps these shuffles apart from the samples'
constexpr int64_t kStepsPerDecayStep = 10;        // of warmup_stable_decay, by default

int64_t ceil_of_product(double factor, int64_t count) {
  return static_cast<int64_t>(std::min(std::ceil(factor * static_cast<double>(count)), 0x1p53));
}

// From 1 to 0, as `progress` goes from 0 to 1. The last is Megatron's.
double decay(const std::string& style, double progress) {
  if (style == "linear") return 1 - progress;
  if (style == "cosine") return (1 + std::cos(std::numbers::pi * progress)) / 2;
  return style == "1-sqrt" ? 1 - std::sqrt(progress) : 2 * std::pow(0.5, progress) - 1;
}

}  // namespace

void check_stream_length(const RunConfig& run) {
  if (run.max_steps) return;
  if (!run.lr_scheduler_type.starts_with("constant") || (run.warmup_steps == 0 && run.warmup_ratio > 0)) {
    refuse(
        "max_steps is not set, and with streaming: true num_train_epochs cannot give the learning rate its schedule, ",
        "since the steps of a pass are unknown. Set max_steps, or a constant lr_scheduler_type with no warmup_ratio");
  }
  if (run.num_train_epochs != std::floor(run.num_train_epochs)) {
    refuse("num_train_epochs is ", run.num_train_epochs,
           ", but with streaming: true only whole passes can be counted; give a whole number, or max_steps");
  }
}

void warn_of_few_rows(const RunConfig& run, std::optional<int64_t> rows, int64_t global_batch) {
  if (!rows || *rows >= global_batch) return;
  log::warn("the data makes ", counted(*rows, "row"), ", fewer than a batch of ", global_batch,
            ", so an epoch is one short step. For more steps, lower global_batch_size",
            run.packing ? " or packing_length, or set packing: false" : "");
}

Timeline::Timeline(const RunConfig& run, std::optional<int64_t> rows, int64_t global_batch)
    : run_(run), scheduled_steps_(run.max_steps.value_or(kUnscheduled)), last_step_(scheduled_steps_) {
  if (rows) {
    steps_per_epoch_ = divide_up(*rows, global_batch);
    scheduled_steps_ = run.max_steps.value_or(ceil_of_product(run.num_train_epochs, steps_per_epoch_));
    last_step_ = run.max_epochs ? std::min(scheduled_steps_, *run.max_epochs * steps_per_epoch_) : scheduled_steps_;
  } else if (run.max_steps) {
    stream_passes_ = run.max_epochs;
  } else {
    stream_passes_ = std::min(ceil_of_product(run.num_train_epochs, 1), run.max_epochs.value_or(INT64_MAX));
  }
  spanned_steps_ = run.lr_decay_iters.value_or(scheduled_steps_);
  warmup_steps_ = run.warmup_steps > 0 ? run.warmup_steps : ceil_of_product(run.warmup_ratio, spanned_steps_);
}

Timeline::Standing Timeline::standing(int64_t steps_done, const DataCursor& cursor) const {
  const bool is_spent = stream_passes_ && cursor.epoch >= *stream_passes_;
  if (steps_done > last_step_ || (is_spent && (cursor.epoch > *stream_passes_ || cursor.next_row > 0))) {
    return Standing::past_end;
  }
  return steps_done == last_step_ || is_spent ? Standing::at_end : Standing::under_way;
}

int64_t Timeline::expected_last_step(int64_t steps_done, double epochs_done) const {
  if (!stream_passes_ || epochs_done <= 0) return last_step_;
  const double growth = static_cast<double>(*stream_passes_) / epochs_done;
  if (growth <= 1) return steps_done;
  return std::min(last_step_, std::max(steps_done + 1, ceil_of_product(growth, steps_done)));
}

std::string Timeline::describe() const {
  const std::string steps = counted(last_step_, "step");
  if (steps_per_epoch_ > 0) return str(steps, ", ", steps_per_epoch_, " an epoch");
  if (!stream_passes_) return steps + " of a stream that cycles";
  const std::string epochs = counted(*stream_passes_, "epoch") + " of a stream";
  return last_step_ == kUnscheduled ? epochs : str(steps, " or ", epochs, ", whichever ends first");
}

double Timeline::learning_rate(int64_t steps_done) const {
  const auto done = static_cast<double>(steps_done), warmup = static_cast<double>(warmup_steps_);
  const double peak = run_.learning_rate, share_of_peak = run_.min_lr_ratio * peak;
  const double lowest = std::max(run_.min_lr, share_of_peak);
  const auto decayed = [&](const std::string& style, int64_t first, int64_t steps) {
    const double progress = static_cast<double>(steps_done - first) / static_cast<double>(std::max<int64_t>(1, steps));
    return lowest + (peak - lowest) * decay(style, std::clamp(progress, 0.0, 1.0));
  };
  const std::string& type = run_.lr_scheduler_type;
  if (type != "warmup_stable_decay") {
    if (done < warmup) return peak * done / warmup;
    const bool decays = type == "linear" || type == "cosine";
    return decays ? decayed(type, warmup_steps_, spanned_steps_ - warmup_steps_) : peak;
  }
  // transformers' warm-up is a decay run backwards, from min_lr_ratio. Megatron's starts from 0 whatever min_lr is.
  if (done < warmup) return share_of_peak + (peak - share_of_peak) * decay(run_.lr_wsd_warmup_style, 1 - done / warmup);
  const int64_t steps = run_.lr_wsd_decay_iters.value_or(divide_up(spanned_steps_, kStepsPerDecayStep));
  const int64_t first = run_.lr_wsd_stable_iters ? warmup_steps_ + *run_.lr_wsd_stable_iters : spanned_steps_ - steps;
  return steps_done >= first + steps ? lowest : decayed(run_.lr_wsd_decay_style, first, steps);
}

// As in transformers: the shuffled rows are sorted within stretches of up to 50 steps, the longest first.
void RowOrder::group_by_length() {
  const int64_t stretch = batch_ * std::clamp<int64_t>(rows_ / (4 * batch_), 1, 50);
  for (int64_t first = 0; first < rows_; first += stretch) {
    std::ranges::stable_sort(shuffled_.begin() + first, shuffled_.begin() + std::min(rows_, first + stretch),
                             std::greater(), tokens_of_);
  }
}

std::vector<int64_t> RowOrder::take(DataCursor& cursor) {
  const auto wrap = [&] {
    if (cursor.next_row >= rows_) cursor = {cursor.epoch + 1, 0};
  };
  wrap();  // a stored cursor may be past the end of a dataset that has since been changed
  if (run_.dataset_shuffle && shuffled_epoch_ != cursor.epoch) {
    shuffled_ = random_permutation(random_bits(random_bits(run_.data_seed, kRowOrderStream), cursor.epoch), rows_);
    if (run_.group_by_length) group_by_length();
    shuffled_epoch_ = cursor.epoch;
  }
  std::vector<int64_t> rows;
  for (; cursor.next_row < rows_ && std::ssize(rows) < batch_; ++cursor.next_row) {
    rows.push_back(run_.dataset_shuffle ? shuffled_[cursor.next_row] : cursor.next_row);
  }
  wrap();
  return rows;
}

}  // namespace longhaul

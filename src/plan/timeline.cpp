#include "longhaul/plan/timeline.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/random.hpp"

namespace longhaul {
namespace {

constexpr uint64_t kRowOrderStream = 0x726f7773;  // keeps these shuffles apart from the samples'

int64_t ceil_of_product(double factor, int64_t count) {
  return static_cast<int64_t>(std::min(std::ceil(factor * static_cast<double>(count)), 0x1p53));
}

}  // namespace

Timeline::Timeline(const RunConfig& run, int64_t rows, int64_t global_batch)
    : run_(run),
      steps_per_epoch_(divide_up(rows, global_batch)),
      scheduled_steps_(run.max_steps.value_or(ceil_of_product(run.num_train_epochs, steps_per_epoch_))),
      last_step_(run.max_epochs ? std::min(scheduled_steps_, *run.max_epochs * steps_per_epoch_) : scheduled_steps_),
      warmup_steps_(run.warmup_steps > 0 ? run.warmup_steps : ceil_of_product(run.warmup_ratio, scheduled_steps_)) {}

double Timeline::learning_rate(int64_t steps_done) const {
  const auto done = static_cast<double>(steps_done), warmup = static_cast<double>(warmup_steps_);
  if (done < warmup) return run_.learning_rate * done / warmup;
  const double progress = (done - warmup) / std::max(1.0, static_cast<double>(scheduled_steps_) - warmup);
  double factor = 1;
  if (run_.lr_scheduler_type == "linear") factor = 1 - progress;
  if (run_.lr_scheduler_type == "cosine") factor = (1 + std::cos(std::numbers::pi * progress)) / 2;
  return run_.min_lr + (run_.learning_rate - run_.min_lr) * factor;
}

std::vector<int64_t> RowOrder::take(DataCursor& cursor) {
  const auto wrap = [&] {
    if (cursor.next_row >= rows_) cursor = {cursor.epoch + 1, 0};
  };
  wrap();  // a stored cursor may be past the end of a dataset that has since been changed
  if (run_.dataset_shuffle && shuffled_epoch_ != cursor.epoch) {
    shuffled_ = random_permutation(random_bits(random_bits(run_.data_seed, kRowOrderStream), cursor.epoch), rows_);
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

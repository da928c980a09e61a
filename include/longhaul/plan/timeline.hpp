#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/config/run_config.hpp"

namespace longhaul {

struct DataCursor {
  int64_t epoch = 0, next_row = 0;
};

// Refuses a stream whose schedule or end would have to come from the number of its rows.
void check_stream_length(const RunConfig& run);

// Packing can make so few rows of a small dataset that a run has hardly any steps.
void warn_of_few_rows(const RunConfig& run, std::optional<int64_t> rows, int64_t global_batch);

// How many steps a run has, and the learning rate of each.
class Timeline {
 public:
  static constexpr int64_t kUnscheduled = int64_t{1} << 53U;  // the steps of a stream that only its passes end

  enum class Standing { under_way, at_end, past_end };

  // A stream has no count of rows.
  Timeline(const RunConfig& run, std::optional<int64_t> rows, int64_t global_batch);

  int64_t scheduled_steps() const { return scheduled_steps_; }
  int64_t last_step() const { return last_step_; }  // earlier than that under max_epochs; a stream may end earlier yet
  std::optional<int64_t> stream_passes() const { return stream_passes_; }  // after which a stream ends
  double learning_rate(int64_t steps_done) const;

  Standing standing(int64_t steps_done, const DataCursor& cursor) const;

  // last_step(), or an estimate where a stream's passes will end it sooner. It equals `steps_done` only at the end.
  int64_t expected_last_step(int64_t steps_done, double epochs_done) const;

  // "120 steps, 40 an epoch"
  std::string describe() const;

 private:
  const RunConfig& run_;
  int64_t steps_per_epoch_ = 0, scheduled_steps_, last_step_;
  int64_t spanned_steps_ = 0, warmup_steps_ = 0;  // of the learning rate's curve
  std::optional<int64_t> stream_passes_;
};

// Which rows a step trains. An epoch's order comes from the seed and the epoch alone.
class RowOrder {
 public:
  using TokensOf = std::function<int64_t(int64_t row)>;

  // `tokens_of` is asked only with group_by_length.
  RowOrder(const RunConfig& run, int64_t rows, int64_t global_batch, TokensOf tokens_of = {})
      : run_(run), rows_(rows), batch_(global_batch), tokens_of_(std::move(tokens_of)) {}

  // The next step's rows; moves the cursor past them. No step spans two epochs.
  std::vector<int64_t> take(DataCursor& cursor);

 private:
  void group_by_length();

  const RunConfig& run_;
  int64_t rows_, batch_;
  TokensOf tokens_of_;
  int64_t shuffled_epoch_ = -1;
  std::vector<int64_t> shuffled_;
};

}  // namespace longhaul

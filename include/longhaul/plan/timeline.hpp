#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/config/run_config.hpp"

namespace longhaul {

// How many steps a run has, and the learning rate of each.
class Timeline {
 public:
  Timeline(const RunConfig& run, int64_t rows, int64_t global_batch);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t scheduled_steps() const { return scheduled_steps_; }
  int64_t last_step() const { return last_step_; }  // earlier than that under max_epochs
  double learning_rate(int64_t steps_done) const;

 private:
  const RunConfig& run_;
  int64_t steps_per_epoch_, scheduled_steps_, last_step_, warmup_steps_;
};

struct DataCursor {
  int64_t epoch = 0, next_row = 0;
};

// Which rows a step trains. An epoch's order comes from the seed and the epoch alone.
class RowOrder {
 public:
  RowOrder(const RunConfig& run, int64_t rows, int64_t global_batch) : run_(run), rows_(rows), batch_(global_batch) {}

  // The next step's rows; moves the cursor past them. No step spans two epochs.
  std::vector<int64_t> take(DataCursor& cursor);

 private:
  const RunConfig& run_;
  int64_t rows_, batch_;
  int64_t shuffled_epoch_ = -1;
  std::vector<int64_t> shuffled_;
};

}  // namespace longhaul

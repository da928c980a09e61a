#pragma once

#include <cstdint>

#include "longhaul/config/run_config.hpp"

namespace longhaul {

// After which steps a run saves, evaluates or logs: a key such as save_strategy, with its save_steps.
struct Cadence {
  bool by_epoch = false;
  int64_t interval = 0;  // in steps; 0 for none

  bool is_ever_due() const { return by_epoch || interval > 0; }

  // After `step` steps, with the data's cursor at `next_row`. No step spans two epochs, so a row of 0 ends one.
  bool is_due(int64_t step, int64_t next_row) const {
    return step > 0 && (by_epoch ? next_row == 0 : interval > 0 && step % interval == 0);
  }
};

Cadence saving_cadence(const RunConfig& run);
Cadence evaluation_cadence(const RunConfig& run);
Cadence logging_cadence(const RunConfig& run);

// False if validation data is not evaluated, even after the last step.
bool evaluates(const RunConfig& run);

}  // namespace longhaul

#pragma once

#include <cstdint>

#include "longhaul/base/mean.hpp"

namespace longhaul::train {

// The result of one pass over the validation data.
struct Evaluation {
  double loss = 0, token_accuracy = 0, seconds = 0;
  int64_t targets = 0;
  Metrics metrics;
};

}  // namespace longhaul::train

#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/base/mean.hpp"

namespace longhaul::train {

// The result of one pass over the validation data.
struct Evaluation {
  double loss = 0, token_accuracy = 0, seconds = 0;
  int64_t targets = 0;
  Metrics metrics;
  std::vector<std::pair<std::string, double>> dataset_losses;  // by the entries' names, where there are several
};

// Its fields as the log and `eval` give them, each name with `prefix`. Only a cross-entropy has a perplexity.
nlohmann::ordered_json fields_of(const Evaluation& evaluation, const std::string& prefix, bool has_perplexity);

}  // namespace longhaul::train

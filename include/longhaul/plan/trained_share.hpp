#pragma once

#include <cstdint>

#include "longhaul/config/model_config.hpp"
#include "longhaul/config/tuning.hpp"
#include "longhaul/plan/pipeline.hpp"
#include "longhaul/plan/row.hpp"

namespace longhaul {

// Parameters of a stage, before any tensor split.
struct TrainedShare {
  int64_t adapters = 0;
  int64_t in_layers = 0;  // of the model's own that train, as are the rest
  int64_t embedding = 0, last_norm = 0, head = 0;
  bool trains_head = false;  // also where that is counted as the embedding

  int64_t total() const { return adapters + in_layers + embedding + last_norm + head; }
};

TrainedShare trained_share(const ModelConfig& model, const Tuning& tuning, const Stage& stage);

// model_flops, less the weight gradients that are not computed. `whole` is the share of all layers as one stage.
double tuned_flops(const ModelConfig& model, const TrainedShare& whole, const RowSize& size);

}  // namespace longhaul

#pragma once

#include <cstdint>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/plan/row.hpp"

namespace longhaul {

// Counts of the whole model's parameters.
struct TrainedShare {
  int64_t total = 0;                           // that train, as do the adapters'
  int64_t adapters = 0, frozen_in_layers = 0;  // of those that a token passes through
  bool trains_head = false;
};

TrainedShare trained_share(const ModelSpec& model, const Tuning& tuning);

// The model's parameters, less those of the experts that a token does not visit.
int64_t active_parameters(const ModelSpec& model);

// model_flops, less the weight gradients that are not computed.
double tuned_flops(const ModelSpec& model, const TrainedShare& share, const RowSize& size);

}  // namespace longhaul

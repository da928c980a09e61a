#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/row.hpp"

namespace longhaul {

struct BatchSize {
  int64_t global = 0, micro = 0;  // rows
  int64_t accumulation = 0;       // micro-batches of the busiest data rank
  double idle_share = 0;          // of the data ranks' time, where they cannot take equally many rows

  // If set, a micro-batch is measured in tokens: those of `micro` longest rows, from up to this many rows.
  std::optional<int64_t> most_joined;
};

// The rows that each data rank takes a step where the config sets the batch that way.
std::optional<int64_t> rows_per_device(const RunConfig& run);

// `first_global` is the batch that an earlier launch fixed from the same per-device keys.
BatchSize plan_batch(const RunConfig& run, int data_ranks, std::optional<int64_t> first_global = {});

// Floating-point operations of the forward and backward passes, without recomputation.
double layer_flops(const ModelSpec& model, int64_t layer, const RowSize& size);
double head_flops(const ModelSpec& model, const RowSize& size);
double model_flops(const ModelSpec& model, const RowSize& size);

// Deals rows to ranks, the costliest first, each to the least loaded. Returns each rank's indices into `costs`.
std::vector<std::vector<int64_t>> deal_rows(const std::vector<double>& costs, int ranks);

}  // namespace longhaul

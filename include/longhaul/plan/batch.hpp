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
  bool is_fixed = false;          // by a key, so that no more rows may be joined

  // If set, a micro-batch is measured in tokens. A longer row makes one by itself.
  struct Joined {
    int64_t tokens = 0, rows = 0;  // at most
  };
  std::optional<Joined> joined;
};

// The rows that each data rank takes a step where the config sets the batch that way.
std::optional<int64_t> rows_per_device(const RunConfig& run);

// How so many data ranks take `global` rows, at the micro-batch that the keys give.
BatchSize share_batch(const RunConfig& run, int64_t global, int data_ranks);

// Refuses batch keys that contradict each other. `first_global` is the batch that an earlier launch fixed from the same
// per-device keys.
BatchSize plan_batch(const RunConfig& run, int data_ranks, std::optional<int64_t> first_global = {});

// The data ranks that a batch is derived from. Sizes that are `auto`, or do not divide the ranks, count as 1.
int nominal_data_ranks(const RunConfig& run, int ranks);

// The rows of a step, whichever layout is chosen.
int64_t global_batch_of(const RunConfig& run, int ranks, std::optional<int64_t> first_global = {});

// Floating-point operations of the forward and backward passes, without recomputation.
double layer_flops(const ModelSpec& model, int64_t layer, const RowSize& size);
double tower_flops(const ModelSpec& model, const RowSize& size);
double head_flops(const ModelSpec& model, const RowSize& size);
double model_flops(const ModelSpec& model, const RowSize& size);

// Deals rows to ranks, the costliest first, each to the least loaded. Returns each rank's indices into `costs`.
std::vector<std::vector<int64_t>> deal_rows(const std::vector<double>& costs, int ranks);

}  // namespace longhaul

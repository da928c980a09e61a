#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/frozen_spec.hpp"
#include "longhaul/plan/row.hpp"

namespace longhaul {

// What the planner knows of a dataset's rows.
struct RowLengths {
  int64_t longest = 0;
  int64_t count = 0;                                   // 0 where that is unknown
  std::vector<RowSize> sample;                         // evenly spaced among the rows
  int64_t most_patches = 0, most_squared_patches = 0;  // of any row
};

RowLengths measure_rows(int64_t count, const std::function<RowSize(int64_t row)>& size_of_row);

// For a stream, or without the data: every row is one document of `tokens`, all of them targets.
RowLengths full_rows(int64_t tokens);

// What is to be computed, whatever the ranks.
struct Workload {
  RunConfig run;
  ModelSpec model;
  int64_t global_batch = 0;  // rows; see global_batch_of
  RowLengths rows;
  int64_t longest_validation_row = 0;
  bool on_gpu = false;
  int64_t offload_piece_values = 1 << 24;  // an offloaded optimizer visits the device in such pieces
  bool evaluates_only = false;             // `rows` are then the validation rows
  std::optional<FrozenSpec> frozen;
  int64_t most_validation_patches = 0;      // of any row
  std::optional<int64_t> least_head_group;  // see ulysses_head_groups; by default the device's

  bool bfloat16() const { return run.torch_dtype == "auto" ? on_gpu : run.torch_dtype == "bfloat16"; }
  Tuning tuning() const;
  int64_t trained_parameters() const;
  int64_t mlp_tile_tokens() const { return on_gpu ? 8192 : 1024; }
  int64_t loss_chunk_tokens(int tensor_ranks) const;

  Workload of_frozen_model() const;  // the same rows, forward through that alone
};

}  // namespace longhaul

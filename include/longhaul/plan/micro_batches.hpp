#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "longhaul/plan/memory.hpp"

// Which of its rows a rank computes at once. That changes speed and memory, and the result only in rounding.
namespace longhaul {

// work.batch, with short rows joined unless a key fixes the micro-batch: up to the tokens of one full row, and only so
// far as that fits in `budget` with no more recomputation.
BatchSize join_short_rows(Workload work, double budget);

// One rank's rows, which are indices into `sizes`, as micro-batches. A sample longer than a full row does not raise the
// tokens to which the others are joined: ranks look for a stop only between micro-batches.
std::vector<std::vector<int64_t>> split_into_micro_batches(std::span<const int64_t> rows,
                                                           std::span<const RowSize> sizes, const Workload& work);

}  // namespace longhaul

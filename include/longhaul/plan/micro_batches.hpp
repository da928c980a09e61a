#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "longhaul/plan/batch.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/workload.hpp"

// Which of its rows a rank computes at once. That changes speed and memory, and the result only in rounding.
namespace longhaul {

// The micro-batches that this mesh may take, smallest first. `given` is share_batch's. Unless a key fixes it, short
// rows are joined up to a full row, or until each rank has a tile of tokens, which keeps its products efficient. More
// would gain little, and ranks look for a stop only between micro-batches.
std::vector<BatchSize> micro_batch_options(const Workload& work, const Mesh& mesh, const BatchSize& given);

// One rank's rows, which are indices into `sizes`, as micro-batches.
std::vector<std::vector<int64_t>> split_into_micro_batches(std::span<const int64_t> rows,
                                                           std::span<const RowSize> sizes, const BatchSize& batch);

}  // namespace longhaul

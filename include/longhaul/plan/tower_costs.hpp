#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/arch/cost.hpp"
#include "longhaul/plan/workload.hpp"

// What a tower adds to the estimates of memory and time.
namespace longhaul {

// Where the rows are unknown, a stream may have some, and so will the data of a run whose tower trains.
bool may_have_pictures(const Workload& work);

// Bytes of one rank, for the largest micro-batch of an extent. All are 0 without pictures.
struct TowerMemory {
  TowerMemory(const Workload& work, const Extent& extent);

  double made = 0;  // for its own picture tokens, on any stage; the rest is the first stage's

  double resident = 0;  // the weights that are not among the model's parameters
  int64_t blocks = 0;   // that keep anything
  ByKeep kept_by_block;
  double kept_besides = 0;
  double workspace = 0;
};

// Of one micro-batch, on the busiest of the peers that share its tiles.
struct TowerFlops {
  double computed = 0, recomputed = 0;
};

class TowerWork {
 public:
  // For micro-batches of rows like `usual`.
  TowerWork(const Workload& work, const RowSize& usual);

  TowerFlops of(double rows, int peers, const std::vector<Keep>& keep) const;

 private:
  // Of one row.
  double tiles_ = 0, all_ = 0, block_products_ = 0, block_attention_ = 0;
};

}  // namespace longhaul

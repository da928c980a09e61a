#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "longhaul/plan/batch.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul {

// How a step's rows fall to the data ranks, as a mean over an epoch. Work is counted in usual rows.
struct DealtRows {
  double mean = 0, busiest = 0;  // of a data rank
  double costliest = 0;          // one row
  double count = 0;              // of the rows of the data rank that has most
  bool leaves_a_rank_out = false;
};

// What a workload's rows come to on a mesh. `work` must outlive it.
class RowModel {
 public:
  explicit RowModel(const Workload& work);

  const RowSize& usual() const { return usual_; }  // the mean
  double documents() const { return documents_; }  // in that row

  const DealtRows& dealt(int data_ranks);

  // By how much a ring's padding lengthens the usual row.
  double padding(int ring_ranks);

  // A sequence rank's tokens in the largest micro-batch, of rows no longer than `longest`.
  int64_t most_tokens(const Mesh& mesh, const BatchSize& batch, int64_t longest);

 private:
  struct Padded {
    double growth = 1, longest = 0;
  };

  const Padded& padded(int ring_ranks);
  DealtRows deal(int64_t rows, int data_ranks) const;

  const Workload& work_;
  RowSize usual_;
  double documents_ = 0;
  std::vector<double> costs_;  // of the sampled rows, shuffled; their mean is 1
  std::map<int, DealtRows> dealt_;
  std::map<int, Padded> padded_;
};

}  // namespace longhaul

#pragma once

#include <utility>
#include <vector>

#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/expert_tiles.hpp"

namespace longhaul::nn {

using at::Tensor;

// Tensors with one row for each of a tile's, perhaps still on their way.
struct TileRows {
  std::vector<Tensor> tensors;
  kernels::Pending arrival;
};

// Takes rows to the ranks that hold their experts, and back. This base class is the one-rank case.
class ExpertsCore {
 public:
  virtual ~ExpertsCore() = default;

  virtual ExpertRank place() const { return {}; }

  // From this rank's int64 [experts] on the device to all ranks' on the host, which waits.
  virtual std::vector<int64_t> share_counts(const Tensor& own) const;

  // From a tile's outgoing rows to its incoming rows, and the reverse.
  virtual TileRows to_experts(const ExpertTile& /*tile*/, std::vector<Tensor> rows) const {
    return {.tensors = std::move(rows)};
  }
  virtual TileRows from_experts(const ExpertTile& /*tile*/, std::vector<Tensor> rows) const {
    return {.tensors = std::move(rows)};
  }

  // In place, over the ranks that share this rank's documents.
  virtual void sum_over_sequence(const Tensor& /*values*/) const {}
};

// What the routers of a training step count, as one micro-batch sees it. Only one of the tensor ranks has one.
struct RouterTally {
  Tensor loads;  // [layers,experts] float64: it gains the tokens that choose each expert

  // The rest is for the balancing loss, if its coefficient is not 0.
  double coefficient = 0;
  double token_weight = 0;  // one over the step's tokens, and over the layers that have experts
  Tensor loss;              // one float64, which gains the loss without its coefficient
  Tensor documents;         // [T] int64: each token's, numbered as on the other sequence ranks
  int64_t padding = 0;      // the number of padding, above all others
};

}  // namespace longhaul::nn

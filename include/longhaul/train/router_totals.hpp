#pragma once

#include <optional>
#include <vector>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/nn/experts_core.hpp"
#include "longhaul/plan/token_shard.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul::train {

// How a step's tokens spread over one layer's experts.
struct LayerLoad {
  int64_t layer = 0;
  double imbalance = 0;  // the busiest expert's tokens over the mean
  int64_t unused = 0;    // experts without a token

  bool operator==(const LayerLoad&) const = default;
};

// What the routers count in one training step, on the device. For a model that has experts.
class RouterTotals {
 public:
  struct Sums {
    double balancing_loss = 0;  // without its coefficient
    std::vector<LayerLoad> loads;
  };

  // `tokens` are the whole step's. The first and the last argument must outlive this.
  RouterTotals(const Workload& work, const Mesh& mesh, int rank, int64_t tokens, const kernels::Device& device);

  // Nothing on a tensor rank that does not count.
  std::optional<nn::RouterTally> tally(const TokenShard& shard) const;

  // Collective, and once the device is idle.
  Sums over(const cluster::Communicator& ranks) const;

 private:
  const Workload& work_;
  Mesh mesh_;
  int rank_;
  const kernels::Device& device_;
  double token_weight_ = 0;
  at::Tensor values_;  // float64: the loss, and then [layers,experts]
};

}  // namespace longhaul::train

#pragma once

#include <vector>

#include "longhaul/arch/block_spec.hpp"
#include "longhaul/plan/allocation.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul {

// What experts, adapters and `fp8_format` change in the cost of one layer's projections, on one rank.
class ProductCosts {
 public:
  ProductCosts(const Workload& work, const BlockSpec& block, const UnitSpec& unit, int tensor_ranks, int expert_ranks);

  // The adapters' inner values, which exist while the layer has kept or remade everything.
  double inner_bytes(const Extent& extent) const { return extent.bytes(inner_width_); }

  // The operands of its largest FP8 product.
  double fp8_bytes(const Extent& extent) const;

  // What FP8 adds to the time of its forward products, and of those for the input gradients. Negative where it gains.
  struct Seconds {
    double forward = 0, backward = 0;
  };
  Seconds fp8_seconds(const Extent& extent, const Rates& rates) const;

  // The host's time to launch the products of the rank's experts, in so many passes forward or backward.
  double expert_launch_seconds(double passes, const Rates& rates) const;

 private:
  struct Fp8Product {
    double outputs = 0, inputs = 0;
    double matrices = 1;    // of that size: the rank's experts
    double rows_each = 1;   // that one of them gets, for each token
    double most_tiles = 0;  // of an MLP's tiles, that it takes at once; 0 for all its rows
  };

  double inner_width_ = 0;
  double experts_ = 0;  // that the rank holds
  bool groups_experts_ = false, trains_experts_ = false;
  std::vector<Fp8Product> fp8_;
};

}  // namespace longhaul

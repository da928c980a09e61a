#pragma once

#include <cstdint>

#include "longhaul/shards/relay.hpp"
#include "longhaul/shards/replicas.hpp"

namespace longhaul::shards {

// How one bank's gradients are summed over its replicas. Sums are always wide. By node, a node's sum crosses to the
// owner in the weights' type, so it is rounded once, however many nodes there are.
class Reduction {
 public:
  Reduction() = default;

  // `own` takes the result: this rank's shard, or at stage 0 everything. Below stage 2 it lies in the gradients.
  Reduction(const Replicas& replicas, int64_t stage, Tensor own, at::ScalarType wire);

  void clear() const;  // what a node has gathered towards the step's sum

  // Of one use's gradients from stage 2, which it adds to `own`; below that, of the step's. It may overwrite `whole`.
  Relay of(const Tensor& whole, bool is_last_of_step) const;

 private:
  void add_direct_legs(Relay& relay, const Tensor& whole) const;
  void add_legs_by_node(Relay& relay, const Tensor& whole, bool is_last_of_step) const;
  Tensor shard_of(const Tensor& whole) const;

  Replicas replicas_;
  int64_t stage_ = 0;
  Tensor own_;
  at::ScalarType wire_ = at::kFloat;
  NodeRoute::Carried on_node_;  // from stage 2, where it crosses once a step: the node's sum so far
};

}  // namespace longhaul::shards

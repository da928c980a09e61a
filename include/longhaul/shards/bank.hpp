#pragma once

#include <memory>
#include <optional>

#include "longhaul/shards/flat_layout.hpp"
#include "longhaul/shards/gathering.hpp"
#include "longhaul/shards/reduction.hpp"

namespace longhaul::shards {

// Those parameters of a unit that the same ranks hold: their working weights and their gradients, in one flat buffer
// each. Only this class knows the ZeRO stage. Frozen weights lie in a buffer of their own and have nothing else; all
// but `frozen_*` is about the rest.
class Bank {
 public:
  Bank(size_t unit, const std::shared_ptr<const UnitSpec>& spec, const FlatLayout::Holds& holds,
       const Replicas& replicas, int64_t zero_stage, const at::TensorOptions& options);

  size_t unit() const { return unit_; }
  const FlatLayout& layout() const { return trained_.layout; }
  bool trains() const { return layout().size() > 0; }

  // What this rank updates: its shard, or at stage 0 everything.
  Range own_range() const { return own_; }
  const Tensor& own_weights() const { return trained_.own; }
  const Tensor& own_gradients() const { return own_grads_; }

  // What this rank alone answers for among the replicas.
  Range shard_range() const { return layout().shard(replicas_.shards->rank()); }

  // What this rank writes to a checkpoint: its shard. At stage 0 every rank reads every file, so only a few write.
  Range saved_range() const;

  // Frozen weights are loaded a shard each, and shared once.
  const FlatLayout& frozen_layout() const { return frozen_.layout; }
  Range frozen_range() const { return frozen_layout().shard(replicas_.shards->rank()); }
  const Tensor& frozen_weights() const { return frozen_.own; }

  // Keeps other values of the weights that train, held as frozen ones are. Takes shard_range() of them, wide.
  void keep_starting_weights(const Tensor& shard);

 private:
  friend class ParamStore;  // which orders the calls below

  // Whole buffers that are sharded are defined only while in use.
  struct Weights {
    FlatLayout layout;
    Tensor whole, own;
    Gathering gathering;
  };

  void zero_gradients();
  void prefetch();
  void acquire(bool with_weights, bool with_gradients, nn::Params& params);  // sets the entries that it holds
  void free_weights();
  Relay reduction(bool gradients_complete);  // of the use that has just ended
  void publish();                            // starts sharing own_weights with the ranks that compute with them
  void publish(Weights& weights) const;
  void for_each_gathering(void (Gathering::*call)());

  size_t unit_;
  Replicas replicas_;
  int64_t stage_;
  Weights trained_, frozen_;
  std::optional<Weights> starting_;
  Range own_;
  Tensor grads_, own_grads_;
  Reduction reduction_;
  bool has_new_gradients_ = false;
};

}  // namespace longhaul::shards

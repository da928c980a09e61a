#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "longhaul/comm/group.hpp"
#include "longhaul/shards/flat_layout.hpp"

namespace longhaul::shards {

struct StoreGroups {
  comm::Group* shards = nullptr;                          // the data and sequence ranks
  std::vector<std::pair<Sharing, comm::Group*>> sharers;  // the holders of each kind of shared part
  comm::Group* gathers = nullptr;  // the same ranks as `shards`, if weights are to travel apart from gradients
};

enum class Use { weights, gradients, both };

// The working weights and the gradients, in one flat buffer each a unit. Only this class knows the ZeRO stage.
// A unit's frozen weights lie in a buffer of their own and have nothing else; all but `frozen_*` is about the rest.
//
// A step: zero_gradients; then for each use of a unit, prefetch (optional), acquire, release; then finish_gradients;
// then for each unit, change own_weights and publish. From stage 2, all shard ranks make the same uses.
class ParamStore {
 public:
  ParamStore(const std::vector<UnitSpec>& specs, const StoreGroups& groups, int64_t zero_stage,
             const at::TensorOptions& options);

  void zero_gradients();
  void prefetch(size_t unit);
  nn::Params acquire(size_t unit, Use use);

  // Starts reducing the gradients if this use added the step's last to them, or from stage 2, any.
  void release(size_t unit, bool gradients_complete);

  // Afterwards own_gradients are sums over all ranks.
  void finish_gradients();

  // Adds the squares that this rank answers for: over all ranks, each value counts once.
  void add_gradient_squares(const kernels::Kernels& kernels, const Tensor& total) const;

  // Starts sharing own_weights with the ranks that compute with them.
  void publish(size_t unit);

  // Frozen weights are loaded a shard each, and shared once.
  const FlatLayout& frozen_layout(size_t unit) const { return units_[unit].frozen.layout; }
  Range frozen_range(size_t unit) const { return frozen_layout(unit).shard(groups_.shards->rank()); }
  const Tensor& frozen_weights(size_t unit) const { return units_[unit].frozen.own; }
  void publish_frozen(size_t unit);

  // Waits for everything in flight.
  void settle();

  size_t units() const { return units_.size(); }
  const FlatLayout& layout(size_t unit) const { return units_[unit].trained.layout; }
  bool trains(size_t unit) const { return layout(unit).size() > 0; }

  // What this rank updates: its shard, or at stage 0 everything.
  Range own_range(size_t unit) const { return units_[unit].own; }
  const Tensor& own_weights(size_t unit) const { return units_[unit].trained.own; }
  const Tensor& own_gradients(size_t unit) const { return units_[unit].own_grads; }

  // What this rank alone answers for: the parts of its shard of which it is the first holder.
  Range shard_range(size_t unit) const { return layout(unit).shard(groups_.shards->rank()); }
  bool answers_for(const Part& part) const;

  // What this rank writes to a checkpoint: its shard. At stage 0 every rank reads every file, so only a few write.
  Range saved_range(size_t unit) const;

 private:
  // Whole buffers that are sharded are defined only while in use.
  struct Weights {
    FlatLayout layout;
    Tensor whole, own;
    comm::Pending gathering;
  };

  struct Unit {
    Weights trained, frozen;
    Range own;
    Tensor grads, own_grads;
    comm::Pending reducing;
    bool has_new_gradients = false;
  };

  struct Reduction {
    size_t unit;
    Tensor sum;
    comm::Pending pending;
  };

  void gather(Weights& weights);
  void finish_reduction();
  void sum_shared_gradients(Sharing sharing, comm::Group& holders);

  StoreGroups groups_;
  int64_t stage_;
  std::vector<Unit> units_;
  std::optional<Reduction> reduction_;  // from stage 2: the one that overlaps the next unit's backward pass
};

}  // namespace longhaul::shards

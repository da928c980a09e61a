#pragma once

#include <list>
#include <span>
#include <utility>
#include <vector>

#include "longhaul/shards/bank.hpp"
#include "longhaul/shards/packed_bank.hpp"

namespace longhaul::shards {

struct StoreGroups {
  Replicas dense;                                         // the data and sequence ranks
  Replicas experts;                                       // those of them that hold the same experts; null where all do
  std::vector<std::pair<Sharing, comm::Group*>> sharers;  // the holders of each kind of shared part
};

enum class Use { weights, gradients, both };

// A stage's working weights and gradients. Each unit has one bank, and another for the experts that it shares out.
// Its packed parameters lie in packed banks, likewise, and acquire expands them.
//
// A step: zero_gradients; then for each use of a unit, prefetch (optional), acquire, release; then finish_gradients;
// then for each bank, change own_weights and publish. From stage 2, all shard ranks make the same uses.
class ParamStore {
 public:
  ParamStore(const std::vector<UnitSpec>& specs, const StoreGroups& groups, int64_t zero_stage,
             const at::TensorOptions& options, const kernels::Kernels& kernels);

  void zero_gradients();
  void prefetch(size_t unit);
  nn::Params acquire(size_t unit, Use use);

  // Starts reducing the gradients if this use added the step's last to them, or from stage 2, any.
  void release(size_t unit, bool gradients_complete);

  // Afterwards each bank's own_gradients are sums over all ranks.
  void finish_gradients();

  // Adds the squares that this rank answers for: over all ranks, each value counts once.
  void add_gradient_squares(const kernels::Kernels& kernels, const Tensor& total) const;

  // Starts sharing a bank's own_weights with the ranks that compute with them.
  void publish(Bank& bank);

  // The same once they are loaded: all weights, trained and frozen; and the starting weights.
  void publish_all();
  void publish_starting();

  // Until the next such call, the banks' starting weights are lent in place of those that train. Nothing is copied.
  void swap_starting_weights();

  // New weights that go by node travel only as they are needed. So before ranks meet on the host, one that has not
  // used them all must call this, or the others would wait for it.
  void finish_gathering();

  // Waits for everything in flight.
  void settle();

  size_t units() const { return units_.size(); }
  bool trains(size_t unit) const;

  // In the order of their units.
  std::span<Bank> banks() { return banks_; }
  std::span<const Bank> banks() const { return banks_; }

  std::span<PackedBank> packed_banks() { return packed_banks_; }

  // Whether this rank is the first among those with which it shares the part.
  bool answers_for(const Part& part) const;

 private:
  struct Unit {
    std::span<Bank> banks;
    std::span<PackedBank> packed_banks;
    size_t params = 0;
  };

  void share_weights_through(size_t unit);
  void advance_reductions();
  void sum_shared_gradients(Sharing sharing, comm::Group& holders);

  StoreGroups groups_;
  const kernels::Kernels& kernels_;
  std::vector<Bank> banks_;
  std::vector<PackedBank> packed_banks_;
  std::vector<Unit> units_;
  size_t shared_units_ = 0;               // the first so many have shared all that was published
  std::list<Relay> reductions_, ending_;  // with legs left, and on their last; the oldest first
};

}  // namespace longhaul::shards

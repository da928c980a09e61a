#include "longhaul/shards/reduction.hpp"

#include <memory>
#include <utility>
#include <vector>

namespace longhaul::shards {

Reduction::Reduction(const Replicas& replicas, int64_t stage, Tensor own, at::ScalarType wire)
    : replicas_(replicas), stage_(stage), own_(std::move(own)), wire_(wire) {
  if (stage >= 2 && replicas.crosses_once_a_step) on_node_ = replicas.sum_route->new_carried(own_);
}

void Reduction::clear() const {
  for (const Tensor& sum : on_node_) {
    if (sum.defined()) sum.zero_();
  }
}

Tensor Reduction::shard_of(const Tensor& whole) const {
  return whole.view({replicas_.shards->size(), -1})[replicas_.shards->rank()];
}

Relay Reduction::of(const Tensor& whole, bool is_last_of_step) const {
  Relay relay;
  if (replicas_.shards->size() == 1 || (stage_ < 2 && !is_last_of_step)) return relay;
  if (replicas_.sum_route == nullptr) {
    add_direct_legs(relay, whole);
  } else {
    add_legs_by_node(relay, whole, is_last_of_step);
  }
  return relay;
}

void Reduction::add_direct_legs(Relay& relay, const Tensor& whole) const {
  comm::Group* shards = replicas_.shards;
  const Tensor shard = shard_of(whole);
  if (stage_ == 0) return relay.add([shards, whole] { return shards->all_reduce(whole); });
  relay.add([shards, shard, whole] { return shards->reduce_scatter(shard, whole); });
  if (stage_ == 1) return;
  relay.add([own = own_, shard] {
    own.add_(shard);
    return comm::Pending();
  });
}

// From stage 2, only the first two legs hold `whole`, so it is freed as early as without nodes.
void Reduction::add_legs_by_node(Relay& relay, const Tensor& whole, bool is_last_of_step) const {
  const NodeRoute *sums = replicas_.sum_route, *gathers = replicas_.gather_route;
  const bool waits_on_node = on_node_.front().defined(), crosses = !waits_on_node || is_last_of_step;
  const auto terms = std::make_shared<std::vector<NodeRoute::Term>>();
  relay.add([sums, whole] { return sums->sum_on_node(whole); });
  relay.add([*this, sums, whole, waits_on_node, crosses, terms] {
    NodeRoute::Carried carried = sums->carried_in(whole);
    for (size_t part = 0; waits_on_node && part < carried.size(); ++part) {
      carried[part] = on_node_[part].add_(carried[part]);
    }
    return crosses ? sums->send_to_owners(carried, wire_, *terms) : comm::Pending();
  });
  if (!crosses) return;

  const Tensor total = stage_ >= 2 ? own_ : shard_of(whole), shared = stage_ == 0 ? whole : Tensor();
  relay.add([gathers, total, shared, terms, is_afresh = stage_ < 2] {
    if (is_afresh) total.zero_();
    for (const NodeRoute::Term& term : *terms) term.range.of(total).add_(term.values);
    return shared.defined() ? gathers->fetch_from_owners(gathers->carried_in(shared), total) : comm::Pending();
  });
  if (stage_ == 0) relay.add([gathers, whole] { return gathers->share_on_node(whole, gathers->carried_in(whole)); });
}

}  // namespace longhaul::shards

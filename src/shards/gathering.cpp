#include "longhaul/shards/gathering.hpp"

#include <utility>

namespace longhaul::shards {
namespace {

void add_legs(Relay& relay, const Replicas& replicas, const Tensor& whole, const Tensor& own) {
  const NodeRoute* route = replicas.gather_route;
  if (route == nullptr) {
    comm::Group* group = replicas.gathers != nullptr ? replicas.gathers : replicas.shards;
    return relay.add([group, whole, own] { return group->all_gather(whole, own); });
  }
  relay.add([route, whole, own] { return route->fetch_from_owners(route->carried_in(whole), own); });
  relay.add([route, whole] { return route->share_on_node(whole, route->carried_in(whole)); });
}

}  // namespace

void Gathering::publish(const Replicas& replicas, const Tensor& whole, const Tensor& own) {
  if (own.numel() == 0 || replicas.shards->size() == 1) return;
  wait();
  const NodeRoute* route = replicas.gather_route;
  if (whole.defined()) {
    add_legs(relay_, replicas, whole, own);
    must_cross_ = must_share_ = route != nullptr;
    if (route == nullptr) relay_.advance();
  } else if (replicas.crosses_once_a_step) {
    if (!on_node_.front().defined()) on_node_ = route->new_carried(own);
    relay_.add([route, carried = on_node_, own] { return route->fetch_from_owners(carried, own); });
    must_cross_ = true;
  }
}

void Gathering::cross() {
  if (std::exchange(must_cross_, false)) relay_.advance();
}

void Gathering::share() {
  cross();
  if (std::exchange(must_share_, false)) relay_.advance();
}

void Gathering::fetch(const Replicas& replicas, const Tensor& whole, const Tensor& own) {
  if (own.numel() == 0) return;
  if (replicas.crosses_once_a_step) {
    relay_.add(
        [route = replicas.gather_route, whole, carried = on_node_] { return route->share_on_node(whole, carried); });
  } else {
    add_legs(relay_, replicas, whole, own);
  }
  relay_.advance();
}

void Gathering::wait() {
  must_cross_ = must_share_ = false;
  relay_.finish();
}

}  // namespace longhaul::shards

#pragma once

#include <array>
#include <vector>

#include "longhaul/comm/group.hpp"
#include "longhaul/shards/flat_layout.hpp"

namespace longhaul::shards {

// A flat buffer's way among replicas on several nodes, by which each value crosses to or from a node once.
//
// A node's ranks cut the buffer into equal slabs, one each, and each carries its slab between the node and the owners
// of the shards in it. Nodes may have different numbers of ranks. Where these do not divide the buffer, a short tail is
// left over, which each rank carries for itself. Every call that returns a Pending is collective.
class NodeRoute {
 public:
  using Carried = std::array<Tensor, 2>;  // this rank's slab, and the tail

  // A stretch of this rank's shard, as one carrier has it.
  struct Term {
    Range range;  // within the shard
    Tensor values;
  };

  // `nodes` has the node of each rank of `all`. `node` is the ranks on this one, in the same order.
  NodeRoute(comm::Group& all, comm::Group& node, const std::vector<int>& nodes);

  Carried carried_in(const Tensor& whole) const;   // views
  Carried new_carried(const Tensor& shard) const;  // zeros, for a buffer with such shards

  // Sums over the node, into each rank's own slab of `whole`.
  comm::Pending sum_on_node(const Tensor& whole) const;

  // Sends copies of `carried` to the owners, in the type `wire`. The `terms` add up to this rank's shard of the sum.
  comm::Pending send_to_owners(const Carried& carried, at::ScalarType wire, std::vector<Term>& terms) const;

  // The way back. `carried` may be views of the buffer in which `shard` lies.
  comm::Pending fetch_from_owners(const Carried& carried, const Tensor& shard) const;
  comm::Pending share_on_node(const Tensor& whole, const Carried& carried) const;

 private:
  struct Place {
    int index = 0, ranks = 0;  // on its node
  };

  // Where a shard overlaps what a rank carries.
  struct Stretch {
    int peer = 0;
    size_t part = 0;  // of Carried
    Range in_carried, in_shard;
  };

  std::array<Range, 2> ranges_of(int carrier, int64_t size) const;
  int64_t whole_size(const Carried& carried) const;
  std::vector<Stretch> stretches(int64_t size, bool as_carrier) const;  // of this rank, by peer

  comm::Group &all_, &node_;
  std::vector<Place> places_;
};

// The ranks that hold the same weights, and that ZeRO shards them over.
struct Replicas {
  comm::Group* shards = nullptr;
  comm::Group* gathers = nullptr;  // the same ranks, if weights are to travel apart from gradients

  // Both or neither: the ways of the sums and of what is gathered, if those go by node.
  const NodeRoute *sum_route = nullptr, *gather_route = nullptr;
  bool crosses_once_a_step = false;
};

}  // namespace longhaul::shards

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/arch/params.hpp"
#include "longhaul/plan/layout.hpp"

// Where replicas, the ranks that hold the same weights, lie on the nodes. Any number of them may share one.
namespace longhaul {

// The value of the key `between_nodes`.
std::string_view name_of(Crossing crossing);

// What a layout's description says of how its traffic goes, if anything: ", summed by node".
std::string describe_traffic(const Layout& layout);

Spread spread_of(const Mesh& mesh, std::span<const int> node_of_rank, Owners owners);

// The replicas of `rank`, in the order of their shards.
//
// A node's k-th replica carries the k-th part of a buffer between nodes. The nodes take turns in this order, so that
// part holds its own shard and one of each other node, and every rank's network card has as much to do. All groups of
// a mesh have the order that suits the first, since the ranks that share a tensor must have the same shard of it.
std::vector<int> replicas_by_shard(const Mesh& mesh, std::span<const int> node_of_rank, Owners owners, int rank);

// The share of a buffer that the busiest rank carries between nodes; 0 where replicas do not go by node.
double carried_share(const NodePlan& plan, Owners owners);

}  // namespace longhaul

#include "longhaul/plan/nodes.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <utility>

namespace longhaul {
namespace {

int first_replica(const Mesh& mesh, Owners owners, int rank) {
  return owners == Owners::experts ? mesh.replica_leader(rank)
                                   : mesh.leader(rank, {Axis::data, Axis::ring, Axis::ulysses});
}

// In the order of their ranks.
std::vector<int> replicas_of(const Mesh& mesh, Owners owners, int rank) {
  const int apart = owners == Owners::experts ? mesh.experts : 1, first = first_replica(mesh, owners, rank);
  std::vector<int> replicas;
  for (int index = 0; index < mesh.shard_size(); index += apart) {
    replicas.push_back(first + index * mesh.size(Axis::tensor));
  }
  return replicas;
}

std::map<int, int> counts_by_node(const std::vector<int>& ranks, std::span<const int> node_of_rank) {
  std::map<int, int> counts;
  for (const int rank : ranks) ++counts[node_of_rank[rank]];
  return counts;
}

}  // namespace

std::string_view name_of(Crossing crossing) {
  return std::array{"direct", "by_node", "once_a_step"}[static_cast<size_t>(crossing)];
}

Spread spread_of(const Mesh& mesh, std::span<const int> node_of_rank, Owners owners) {
  Spread spread{.fewest = INT_MAX};
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (first_replica(mesh, owners, rank) != rank) continue;
    const std::map<int, int> counts = counts_by_node(replicas_of(mesh, owners, rank), node_of_rank);
    if (counts.size() == 1) continue;
    spread.nodes = std::max(spread.nodes, static_cast<int>(counts.size()));
    for (const auto& [node, count] : counts) spread.fewest = std::min(spread.fewest, count);
  }
  return spread.nodes > 1 ? spread : Spread();
}

std::vector<int> replicas_by_shard(const Mesh& mesh, std::span<const int> node_of_rank, Owners owners, int rank) {
  const std::vector<int> first_group = replicas_of(mesh, owners, 0), own_group = replicas_of(mesh, owners, rank);
  const std::map<int, int> counts = counts_by_node(first_group, node_of_rank);
  std::map<int, int> met;
  std::vector<std::pair<double, int>> middles;  // of the part that each carries, as a share of the buffer
  for (size_t index = 0; index < first_group.size(); ++index) {
    const int node = node_of_rank[first_group[index]];
    middles.emplace_back((met[node]++ + 0.5) / counts.at(node), own_group[index]);
  }
  std::ranges::sort(middles);
  std::vector<int> ordered(middles.size());
  std::ranges::transform(middles, ordered.begin(), &std::pair<double, int>::second);
  return ordered;
}

double carried_share(const NodePlan& plan, Owners owners) {
  const Spread& spread = owners == Owners::experts ? plan.experts : plan.dense;
  return plan.crossing == Crossing::direct || spread.nodes == 1 ? 0 : 1.0 / spread.fewest;
}

}  // namespace longhaul

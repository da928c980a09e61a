#include "longhaul/train/groups.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "longhaul/plan/nodes.hpp"

namespace longhaul::train {

ReplicaGroups::ReplicaGroups(const Layout& layout, Owners owners, const cluster::Communicator& ranks,
                             comm::Transport& transport)
    : crosses_once_a_step_(layout.nodes.crossing == Crossing::once_a_step) {
  const bool goes_by_node = carried_share(layout.nodes, owners) > 0;
  const std::vector<int> node_of_rank = goes_by_node ? *layout.nodes.node_of_rank : std::vector(ranks.size(), 0);
  const std::vector<int> members = replicas_by_shard(layout.mesh, node_of_rank, owners, ranks.rank());
  const auto shard = static_cast<int>(std::ranges::find(members, ranks.rank()) - members.begin());
  const cluster::Communicator all = ranks.split(members.front(), shard);
  std::vector<int> nodes(members.size());
  std::ranges::transform(members, nodes.begin(), [&](int member) { return node_of_rank[member]; });
  const bool leaves_node = std::ranges::count(nodes, nodes.front()) < std::ssize(nodes);

  const auto open = [&](Channel& channel, const std::string& label) {
    channel.all = transport.make_group(all, label);
    if (!leaves_node) return;
    channel.node = transport.make_group(all.split(nodes[shard], shard), "node's " + label);
    channel.route.emplace(*channel.all, *channel.node, nodes);
  };
  const bool are_experts = owners == Owners::experts;
  open(sums_, are_experts ? "expert replica" : "data and sequence");
  if (layout.zero_stage >= 3 || (layout.zero_stage == 0 && leaves_node)) {
    open(gathers_, are_experts ? "expert gathering" : "weight gathering");
  }
}

shards::Replicas ReplicaGroups::for_store() const {
  shards::Replicas replicas{.shards = sums_.all.get(), .gathers = gathers_.all.get()};
  if (!sums_.route) return replicas;
  replicas.sum_route = &*sums_.route;
  replicas.gather_route = gathers_.route ? &*gathers_.route : replicas.sum_route;
  replicas.crosses_once_a_step = crosses_once_a_step_;
  return replicas;
}

Groups::Groups(const Layout& layout, const Workload& work, const cluster::Communicator& ranks,
               comm::Transport& transport)
    : replicas(layout, Owners::dense, ranks, transport) {
  const Mesh& mesh = layout.mesh;
  const int rank = ranks.rank();
  const auto carve = [&](const char* label, int leader) {
    return transport.make_group(ranks.split(leader, rank), label);
  };

  pipeline = carve("pipeline", mesh.leader(rank, {Axis::pipeline}));
  ring = carve("ring", mesh.leader(rank, {Axis::ring}));
  ulysses = carve("Ulysses", mesh.leader(rank, {Axis::ulysses}));
  tensor = carve("tensor", mesh.leader(rank, {Axis::tensor}));
  if (work.model.tower) peers = carve("picture", mesh.leader(rank, {Axis::ring, Axis::ulysses, Axis::tensor}));
  experts = carve("expert", mesh.expert_leader(rank));
  if (mesh.experts > 1) expert_replicas.emplace(layout, Owners::experts, ranks, transport);
  const SplitLimits limits = split_limits_of(work.model, work.frozen);
  for (const auto* kinds : {&limits.attention, &limits.recurrent}) {
    for (const SplitLimits::Heads& kind : *kinds) {
      const int copies = mesh.size(Axis::tensor) / static_cast<int>(kind.kv_heads);
      if (copies > 1 && !kv_heads.contains(copies)) kv_heads[copies] = carve("key/value head", rank - rank % copies);
    }
  }
  const bool is_tied = work.model.tied_embeddings || (work.frozen && work.frozen->model.tied_embeddings);
  const bool joins_first = is_tied && pipeline->rank() == pipeline->size() - 1;
  pipeline_ends = carve("tied embedding", joins_first ? mesh.leader(rank, {Axis::pipeline}) : rank);
}

shards::StoreGroups Groups::for_store() const {
  shards::StoreGroups groups{.dense = replicas.for_store(),
                             .experts = expert_replicas ? expert_replicas->for_store() : shards::Replicas()};
  groups.sharers.emplace_back(Sharing{.holders = Sharing::tensor_ranks}, tensor.get());
  for (const auto& [copies, group] : kv_heads) {
    groups.sharers.emplace_back(Sharing{.holders = Sharing::kv_head_ranks, .copies = copies}, group.get());
  }
  groups.sharers.emplace_back(Sharing{.holders = Sharing::pipeline_ends}, pipeline_ends.get());
  return groups;
}

}  // namespace longhaul::train

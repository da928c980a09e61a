#include "longhaul/train/groups.hpp"

namespace longhaul::train {

Groups::Groups(const Mesh& mesh, const Workload& work, int64_t zero_stage, const cluster::Communicator& ranks,
               comm::Transport& transport) {
  const int rank = ranks.rank();
  const auto carve = [&](const char* label, int leader) {
    return transport.make_group(ranks.split(leader, rank), label);
  };

  pipeline = carve("pipeline", mesh.leader(rank, {Axis::pipeline}));
  const int first_shard = mesh.leader(rank, {Axis::data, Axis::ring, Axis::ulysses});
  shards = carve("data and sequence", first_shard);
  if (zero_stage >= 3) gathers = carve("weight gathering", first_shard);
  ring = carve("ring", mesh.leader(rank, {Axis::ring}));
  ulysses = carve("Ulysses", mesh.leader(rank, {Axis::ulysses}));
  tensor = carve("tensor", mesh.leader(rank, {Axis::tensor}));
  if (work.model.tower) peers = carve("picture", mesh.leader(rank, {Axis::ring, Axis::ulysses, Axis::tensor}));
  experts = carve("expert", mesh.expert_leader(rank));
  if (mesh.experts > 1) {
    expert_replicas = carve("expert replica", mesh.replica_leader(rank));
    if (zero_stage >= 3) expert_gathers = carve("expert gathering", mesh.replica_leader(rank));
  }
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
  shards::StoreGroups groups{.dense = {.shards = shards.get(), .gathers = gathers.get()},
                             .experts = {.shards = expert_replicas.get(), .gathers = expert_gathers.get()}};
  groups.sharers.emplace_back(Sharing{.holders = Sharing::tensor_ranks}, tensor.get());
  for (const auto& [copies, group] : kv_heads) {
    groups.sharers.emplace_back(Sharing{.holders = Sharing::kv_head_ranks, .copies = copies}, group.get());
  }
  groups.sharers.emplace_back(Sharing{.holders = Sharing::pipeline_ends}, pipeline_ends.get());
  return groups;
}

}  // namespace longhaul::train

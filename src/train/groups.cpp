#include "longhaul/train/groups.hpp"

#include <algorithm>

namespace longhaul::train {

Groups::Groups(const Mesh& mesh, const ModelConfig& model, int64_t zero_stage, const cluster::Communicator& ranks,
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
  const int copies = std::max(1, mesh.size(Axis::tensor) / static_cast<int>(model.kv_heads));
  kv_head = carve("key/value head", rank - rank % copies);
  const bool joins_first = model.tied_embeddings && pipeline->rank() == pipeline->size() - 1;
  pipeline_ends = carve("tied embedding", joins_first ? mesh.leader(rank, {Axis::pipeline}) : rank);
}

}  // namespace longhaul::train

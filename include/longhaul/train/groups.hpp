#pragma once

#include <map>
#include <memory>

#include "longhaul/comm/group.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/shards/param_store.hpp"

namespace longhaul::train {

// The groups that the mesh carves from the world, for all the workload's models. Making them is collective.
struct Groups {
  Groups(const Mesh& mesh, const Workload& work, int64_t zero_stage, const cluster::Communicator& ranks,
         comm::Transport& transport);

  shards::StoreGroups for_store() const;

  std::unique_ptr<comm::Group> pipeline, shards, ring, ulysses, tensor;
  // Under ZeRO-3, the shard ranks again. NCCL starts collectives in the order of the calls, so a gather that queued
  // behind a layer's reduction would hold up every other group until that had ended.
  std::unique_ptr<comm::Group> gathers;
  std::unique_ptr<comm::Group> experts;  // they divide a layer's experts, in the order of their ranks
  // Only with several expert ranks: what `shards` and `gathers` are to the other weights, these are to the experts'.
  std::unique_ptr<comm::Group> expert_replicas, expert_gathers;
  // Tensor ranks with copies of the same key/value head, by their number. Layers may differ in it.
  std::map<int, std::unique_ptr<comm::Group>> kv_heads;
  std::unique_ptr<comm::Group> pipeline_ends;  // the first and last stage, if tied; other stages are alone
  std::unique_ptr<comm::Group> peers;  // the sequence and tensor ranks together; null unless the model has a tower
};

}  // namespace longhaul::train

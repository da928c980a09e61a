#pragma once

#include <map>
#include <memory>
#include <optional>

#include "longhaul/comm/group.hpp"
#include "longhaul/plan/layout.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/shards/param_store.hpp"

namespace longhaul::train {

// The ranks that hold the same dense weights, or the same experts, in the order of their shards.
class ReplicaGroups {
 public:
  ReplicaGroups(const Layout& layout, Owners owners, const cluster::Communicator& ranks, comm::Transport& transport);

  comm::Group& all() const { return *sums_.all; }
  shards::Replicas for_store() const;

 private:
  struct Channel {
    std::unique_ptr<comm::Group> all, node;
    std::optional<shards::NodeRoute> route;  // where they go by node
  };

  // The second is the same ranks again, where weights or sums are gathered during a backward pass. NCCL starts
  // collectives in the order of the calls, so a gather that queued behind a layer's reduction would hold up every other
  // group until that had ended.
  Channel sums_, gathers_;
  bool crosses_once_a_step_;
};

// The groups that the mesh carves from the world, for all the workload's models. Making them is collective.
struct Groups {
  Groups(const Layout& layout, const Workload& work, const cluster::Communicator& ranks, comm::Transport& transport);

  shards::StoreGroups for_store() const;

  ReplicaGroups replicas;                        // the data and sequence ranks
  std::optional<ReplicaGroups> expert_replicas;  // only with several expert ranks
  std::unique_ptr<comm::Group> pipeline, ring, ulysses, tensor;
  std::unique_ptr<comm::Group> experts;  // they divide a layer's experts, in the order of their ranks
  // Tensor ranks with copies of the same key/value head, by their number. Layers may differ in it.
  std::map<int, std::unique_ptr<comm::Group>> kv_heads;
  std::unique_ptr<comm::Group> pipeline_ends;  // the first and last stage, if tied; other stages are alone
  std::unique_ptr<comm::Group> peers;  // the sequence and tensor ranks together; null unless the model has a tower
};

}  // namespace longhaul::train

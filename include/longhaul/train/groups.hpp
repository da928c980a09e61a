#pragma once

#include <memory>

#include "longhaul/comm/group.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/state/param_store.hpp"

namespace longhaul::train {

// The groups that the mesh carves from the world. Making them is collective.
struct Groups {
  Groups(const Mesh& mesh, const ModelConfig& model, const cluster::Communicator& ranks, comm::Transport& transport);

  state::StoreGroups for_store() const {
    return {shards.get(), {nullptr, tensor.get(), kv_head.get(), pipeline_ends.get()}};
  }

  std::unique_ptr<comm::Group> pipeline, shards, ring, ulysses, tensor;
  std::unique_ptr<comm::Group> kv_head;        // tensor ranks with copies of the same key/value head
  std::unique_ptr<comm::Group> pipeline_ends;  // the first and last stage, if tied; other stages are alone
};

}  // namespace longhaul::train

#pragma once

#include <memory>
#include <vector>

#include "longhaul/nn/tower.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/shards/param_store.hpp"
#include "longhaul/train/activation_stack.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::train {

// Runs the tower on a rank of the first stage, and trades its tokens with the peers; see plan/picture_shard.hpp.
//
// The store lends the units that the model holds, once a pass, however many tiles this rank has: so all shard ranks
// make the same uses of it. The other units lie whole on this rank, and take a few tiles at a time through all of them.
class TowerRunner {
 public:
  // One micro-batch.
  struct Pass {
    std::shared_ptr<const PictureShard> shard;
    std::vector<nn::TowerFlow> flows;
  };

  // `keep` is StagePlan::tower_keep. The other arguments must outlive this.
  TowerRunner(const Workload& work, std::vector<Keep> keep, shards::ParamStore& store, comm::Group& peers,
              const kernels::Device& device, at::ScalarType type);

  // Reads the units that the store does not hold. Call it before the first pass.
  void load(const weights::Source& source);

  // Returns PictureTokens::made. Without `saved` it keeps nothing.
  std::vector<at::Tensor> forward(const nn::Context& context, Pass& pass, ActivationStack* saved);

  // Takes their gradients, which are undefined where this rank has no picture tokens.
  void backward(const nn::Context& context, Pass& pass, std::vector<at::Tensor> grads, ActivationStack& saved,
                bool is_last);

 private:
  void forward_units(const nn::Context& context, Pass& pass, size_t first, size_t end, ActivationStack* saved);
  Keep keep_of(size_t unit) const;
  at::Tensor new_tokens(int64_t count) const;

  // Each tensor's rows go to the peers in order, so many to each.
  std::vector<at::Tensor> trade(std::vector<at::Tensor> tensors, const std::vector<int64_t>& sent_counts,
                                const std::vector<int64_t>& received_counts) const;

  const Workload& work_;
  const TowerSpec& tower_;
  const TowerParams params_;
  std::vector<std::unique_ptr<nn::TowerStep>> steps_;
  std::vector<Keep> keep_;
  shards::ParamStore& store_;
  comm::Group& peers_;
  const kernels::Device& device_;
  at::ScalarType type_;
  std::vector<nn::Params> resident_;  // by unit; empty for those that the store holds
};

// For rows with pictures. Unless the workload's models all take them, and in one format, throws a cluster::Agreed.
void require_towers(const Workload& work);

// What the optimizer does to each unit that the first stage holds of the tower, given its `step` for the others.
// `update` counts the updates with pictures. In one without, it is 0: the tower then has no gradient, and stays as it
// is.
std::vector<std::optional<kernels::AdamStep>> tower_updates(const Workload& work, const kernels::AdamStep& step,
                                                            int64_t update);

}  // namespace longhaul::train

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "longhaul/nn/decoder.hpp"
#include "longhaul/nn/delta_net_core.hpp"
#include "longhaul/objective/objective.hpp"
#include "longhaul/parallel/experts.hpp"
#include "longhaul/parallel/tensor_split.hpp"
#include "longhaul/plan/head_groups.hpp"
#include "longhaul/plan/layout.hpp"
#include "longhaul/plan/pipeline.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/train/activation_stack.hpp"
#include "longhaul/train/groups.hpp"
#include "longhaul/train/router_totals.hpp"
#include "longhaul/train/timers.hpp"
#include "longhaul/train/tower_runner.hpp"

namespace longhaul::train {

// The micro-batches of one step, as this rank sees them.
struct MicroBatches {
  std::function<TokenShard(int64_t index)> shard;
  int64_t last = 0;
  objective::Objective& objective;
  nn::Totals totals;
  const RouterTotals* routers = nullptr;  // in training a model with experts
};

// Carries out a schedule on this rank's stage of the model, adding to the store's gradients.
class StageRunner {
 public:
  StageRunner(const Workload& work, const Layout& layout, const nn::Decoder& decoder, shards::ParamStore& store,
              const Groups& groups, const kernels::Device& device, Timers& timers);

  // From now on `teacher`, another model's runner on the same ranks, takes each micro-batch forward as well. Its hidden
  // states travel in this one's exchanges, so it adds no way for the stages to wait for each other. On the last stage
  // the objective must call its lend_head.
  void learn_from(StageRunner& teacher) { teacher_ = &teacher; }

  // Ends a micro-batch that has only passed forward.
  void lend_head(int64_t index, const std::function<void(const nn::HeadPass&)>& use);

  // Where load_tower finds the tower's weights that the store does not hold.
  void take_tower_from(const weights::Source& source) { tower_source_ = source; }

  // Call it before a step with pictures. It reads them the first time, and is then collective.
  void load_tower(const cluster::Communicator& ranks);

  void run(const std::vector<Action>& schedule, const MicroBatches& batches);

  // For a schedule of forward passes: adds to the totals, keeps nothing, and is not timed.
  void evaluate(const std::vector<Action>& schedule, const MicroBatches& batches);

 private:
  struct InFlight {
    nn::MicroBatch batch;
    std::unique_ptr<nn::AttentionCore> attention;
    std::unique_ptr<nn::DeltaNetCore> delta_net;
    ActivationStack saved;
    at::Tensor hidden;    // between this stage and its neighbours: its input, its output, then their gradients
    at::Tensor embedded;  // kept where the layers' own inputs are made of it
    nn::Carried carried;
    const nn::Totals* totals = nullptr;
    nn::PictureTokens pictures;
    TowerRunner::Pass tower;  // it has a shard on the first stage, in a step with pictures
    std::optional<nn::RouterTally> router_tally;
  };

  void start(int64_t index, const MicroBatches& batches);
  InFlight& start(int64_t index, const TokenShard& shard);
  comm::Pending transfer(const Action& action);
  void add_messages(const Action& action, std::vector<comm::Message>& sends, std::vector<comm::Message>& receives);
  void forward(int64_t index, size_t first_kept_layer);
  void run_head(int64_t index, const MicroBatches& batches);
  void backward(InFlight& micro, bool is_last);
  nn::Context context_of(InFlight& micro, std::optional<size_t> layer = std::nullopt) const;

  const Workload& work_;
  std::vector<Keep> keep_;
  bool offloads_;
  HeadGroups head_groups_;
  const nn::Decoder& decoder_;
  shards::ParamStore& store_;
  const Groups& groups_;
  const kernels::Device& device_;
  Timers& timers_;
  parallel::GroupSplit split_;
  parallel::ExpertRanks experts_;
  size_t first_backward_layer_ = 0;  // nothing before it trains
  std::map<int64_t, InFlight> in_flight_;
  StageRunner* teacher_ = nullptr;
  std::optional<TowerRunner> tower_;  // on the first stage
  std::optional<weights::Source> tower_source_;
  bool tower_trains_ = false;
};

inline at::ScalarType compute_type(const Workload& work) { return work.bfloat16() ? at::kBFloat16 : at::kFloat; }

}  // namespace longhaul::train

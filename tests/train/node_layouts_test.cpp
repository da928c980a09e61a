// How traffic crosses nodes and stages changes no training's result. The nodes are pretended.
#include "longhaul/base/text.hpp"

#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

RunConfig crossing(const std::string& way, RunConfig run) {
  run.between_nodes = way;
  return run;
}

RunConfig overlapped(RunConfig run) {
  run.pipeline_overlap = true;
  return run;
}

class NodeLayouts : public Layouts {
 protected:
  NodeLayouts() {
    model = trial_model(R"({"num_hidden_layers": 3, "hidden_size": 16, "num_key_value_heads": 4})");
    nodes = {0, 0, 1, 1};
  }

  // The transports take turns.
  void expect_alike(const Trial& wanted, const std::vector<RunConfig>& runs, double tolerance = kTolerance) {
    for (const RunConfig& run : runs) {
      SCOPED_TRACE(str("ZeRO ", *run.zero_stage, ' ', run.between_nodes, " on ", testing::PrintToString(nodes)));
      expect_as(wanted, run, static_cast<int>(nodes.size()), ++turn % 2 == 0 ? *mpi : *nccl, device, tolerance);
    }
  }

  std::unique_ptr<comm::Transport> nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  int turn = 0;
};

// Three ranks of a node leave a tail. Of five rows, three ranks have one, so they sit out a vote just after an update.
TEST_F(NodeLayouts, EveryStageOnEvenUnevenAndInterleavedNodes) {
  const Trial wanted = alone(trial_config());
  for (const std::vector<int>& placed : {std::vector{0, 0, 1, 1}, {0, 1, 1, 1}, {0, 1, 2, 0}}) {
    nodes = placed;
    expect_alike(wanted, {crossing("by_node", with(1, 1, 1, 0)), crossing("by_node", with(1, 1, 1, 1)),
                          crossing("by_node", with(1, 1, 1, 3)), crossing("once_a_step", with(1, 1, 1, 2)),
                          crossing("once_a_step", with(1, 1, 1, 3))});
  }
}

// The last case has one stage's replicas on one node, and the other's on two.
TEST_F(NodeLayouts, WithTheOtherAxesAndFrozenWeights) {
  for (RunConfig run : {trial_config(), lora_config()}) {
    run.between_nodes = "once_a_step";
    const Trial wanted = alone(run);
    nodes = {0, 0, 1, 1};
    expect_alike(wanted, {with(2, 1, 1, 3, run), with(1, 2, 1, 2, run), crossing("by_node", with(4, 1, 1, 2, run))});
    nodes = {0, 0, 0, 1};
    expect_alike(wanted, {overlapped(with(1, 1, 2, 3, run)), with(1, 1, 2, 1, run)});
  }
}

TEST_F(NodeLayouts, WithExpertRanks) {
  model = trial_mixture();
  RunConfig run = crossing("once_a_step", trial_config());
  run.global_batch_size = 3;
  const Trial wanted = alone(run);
  run.expert_model_parallel_size = 2;
  expect_alike(wanted, {with(1, 1, 1, 3, run), with(2, 1, 1, 1, run)});
}

// The sum of a node is rounded once, by at most 2^-9.
TEST_F(NodeLayouts, Bfloat16CrossesWithOneRounding) {
  RunConfig run = trial_config();
  run.torch_dtype = "bfloat16";
  const Trial wanted = alone(run, 1);
  const Trial direct = run_trial(with(1, 1, 1, 1, run), model, 1, world, device, *mpi);
  const double without = trial_error(direct, wanted, world);
  expect_alike(wanted, {crossing("by_node", with(1, 1, 1, 0, run)), crossing("once_a_step", with(1, 1, 1, 3, run))},
               without + 0x1p-7);
}

TEST_F(NodeLayouts, OverlappedStages) {
  RunConfig run = overlapped(trial_config());
  const Trial wanted = alone(run);
  run.offload_activations = true;
  nodes = {0, 0, 0};
  expect_alike(wanted, {with(1, 1, 3, 1, run), with(1, 1, 3, 1, run)});
  nodes = {0, 0, 0, 0};
  expect_alike(wanted, {with(2, 1, 2, 2, run), with(1, 1, 2, 0, run), with(1, 2, 2, 1, run)});
}

}  // namespace
}  // namespace longhaul::train

#include "longhaul/plan/nodes.hpp"

#include <gmock/gmock.h>

#include "longhaul/plan/head_groups.hpp"

#include "plan/models.hpp"

namespace longhaul {
namespace {

using test::chosen;
using test::gpus;
using test::workload;
using testing::ElementsAre;

// With one card of 100 Gb/s a node.
Allocation thin(Allocation allocation) {
  allocation.rates.between_nodes = 12.5e9 / 8;
  return allocation;
}

TEST(Nodes, TakeTurnsInTheOrderOfShards) {
  const Mesh data{.sizes = {1, 6, 1, 1, 1}};
  EXPECT_THAT(replicas_by_shard(data, fill_nodes(6, 3), Owners::dense, 4), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(replicas_by_shard(data, fill_nodes(6, 4), Owners::dense, 4), ElementsAre(0, 4, 1, 2, 5, 3));
  EXPECT_THAT(replicas_by_shard(data, fill_nodes(6, 6), Owners::dense, 4), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Nodes, RanksThatShareATensorHaveTheSameShardOfIt) {
  const Mesh stages{.sizes = {2, 4, 1, 1, 1}};
  const std::vector<int> nodes{0, 0, 1, 1, 1, 1, 1, 2};
  EXPECT_THAT(replicas_by_shard(stages, nodes, Owners::dense, 0), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(replicas_by_shard(stages, nodes, Owners::dense, 7), ElementsAre(4, 6, 5, 7));
  EXPECT_EQ(spread_of(stages, nodes, Owners::dense).fewest, 1);
}

TEST(Nodes, ExpertsHaveTheirOwnSpread) {
  const Mesh mesh{.sizes = {1, 16, 1, 1, 1}, .experts = 4};
  EXPECT_EQ(spread_of(mesh, fill_nodes(16, 8), Owners::dense).fewest, 8);
  EXPECT_EQ(spread_of(mesh, fill_nodes(16, 8), Owners::experts).fewest, 2);
  EXPECT_THAT(replicas_by_shard(mesh, fill_nodes(16, 8), Owners::experts, 5), ElementsAre(1, 9, 5, 13));
}

TEST(Nodes, OnlyAThinNetworkIsWorthGoingByNodeOnGpus) {
  const Workload work = workload(8192, {"--global_batch_size=128", "--zero_stage=2", "--sequence_parallel_size=1"});
  EXPECT_EQ(chosen(work, gpus(32)).layout.nodes.crossing, Crossing::direct);
  EXPECT_EQ(chosen(work, thin(gpus(8))).layout.nodes.crossing, Crossing::direct);

  Workload direct = work, by_node = work;
  direct.run.between_nodes = "direct";
  by_node.run.between_nodes = "by_node";
  const Candidate best = chosen(work, thin(gpus(32))), each_time = chosen(by_node, thin(gpus(32)));
  EXPECT_EQ(best.layout.nodes.crossing, Crossing::once_a_step);
  EXPECT_LT(best.time.total(), each_time.time.total());
  EXPECT_LT(each_time.time.total(), chosen(direct, thin(gpus(32))).time.total());
  EXPECT_NEAR(best.memory.gradients / each_time.memory.gradients, 1 + 32.0 / 8, 1e-9);
}

TEST(Nodes, WithoutTheMemoryEachMicroBatchCrosses) {
  const Workload work = workload(8192, {"--global_batch_size=128", "--zero_stage=3", "--sequence_parallel_size=1",
                                        "--offload_optimizer=false", "--offload_activations=false"});
  const Candidate best = chosen(work, thin(gpus(32, 18e9)));
  EXPECT_TRUE(best.fits);
  EXPECT_EQ(best.layout.nodes.crossing, Crossing::by_node);
}

TEST(Nodes, StagesOverlapWhereThatGains) {
  const Workload work = workload(8192, {"--global_batch_size=256", "--pipeline_model_parallel_size=4"});
  EXPECT_FALSE(chosen(work, gpus(4, 140e9)).layout.overlaps_pipeline);
  EXPECT_TRUE(chosen(work, thin(gpus(4, 140e9, 1))).layout.overlaps_pipeline);
}

TEST(HeadGroups, FillAGpuAndNeverSendKeysRoundARingTwice) {
  Workload work = workload(1 << 17);
  const Mesh ulysses{.sizes = {1, 1, 1, 8, 1}}, ring{.sizes = {1, 1, 2, 4, 1}};
  EXPECT_EQ(HeadGroups(work, ulysses).count(1 << 17, 4, 1), 4);
  EXPECT_EQ(HeadGroups(work, ulysses).count(1 << 15, 4, 1), 2);
  EXPECT_EQ(HeadGroups(work, ulysses).count(1 << 13, 4, 1), 1);
  EXPECT_EQ(HeadGroups(work, ulysses).count(1 << 17, 6, 2), 2);
  EXPECT_EQ(HeadGroups(work, ring).count(1 << 17, 8, 2), 2);
  work.on_gpu = false;
  EXPECT_EQ(HeadGroups(work, ulysses).count(1 << 17, 4, 1), 1);
}

}  // namespace
}  // namespace longhaul

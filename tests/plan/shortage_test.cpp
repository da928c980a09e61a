#include "longhaul/plan/shortage.hpp"

#include <gmock/gmock.h>

#include "plan/models.hpp"

namespace longhaul {
namespace {

constexpr MemoryBytes kNode{.gpu = 80e9, .host = 250e9};

// An 8B model on rows of 128K tokens, and the launches of it that ran out of memory.
struct Launches {
  LayoutChoice choose(int ranks, const MemoryBytes& capacity = kNode) const {
    Workload work{.run = default_config(),
                  .model = test::eight_billion(),
                  .global_batch = 4,
                  .rows = full_rows(1 << 17),
                  .on_gpu = true};
    const Allocation allocation{.node_of_rank = fill_nodes(ranks, 8),
                                .on_gpu = true,
                                .device_memory = capacity.gpu,
                                .host_memory = capacity.host,
                                .rates = usual_gpu_model().rates};
    return choose_after(shortages, capacity, work, allocation);
  }

  MemoryBytes planned(int ranks, const MemoryBytes& capacity = kNode) const {
    return planned_bytes(choose(ranks, capacity).taken().layout, true);
  }

  void run_out_of(Memory memory, int ranks) {
    shortages.push_back({.memory = memory, .use = {.ranks = ranks, .capacity = kNode, .planned = planned(ranks)}});
  }

  std::vector<Shortage> shortages;
};

TEST(Shortage, EachLeadsToASmallerPlan) {
  Launches launches;
  for (int failures = 0; failures < 4; ++failures) {
    const double before = launches.planned(8).gpu;
    launches.run_out_of(Memory::gpu, 8);
    EXPECT_LE(launches.planned(8).gpu, 0.85 * before) << failures;
  }
  EXPECT_THAT(launches.choose(8).reason, testing::HasSubstr("ran out of GPU memory"));
  EXPECT_TRUE(launches.choose(8).taken().layout.has_room_for_snapshot);
}

TEST(Shortage, LargerGpusAndCpusStartAfresh) {
  Launches launches;
  launches.run_out_of(Memory::gpu, 8);
  constexpr MemoryBytes kLarger{.gpu = 141e9, .host = 250e9};
  EXPECT_EQ(launches.planned(8, kLarger).gpu, Launches().planned(8, kLarger).gpu);
  EXPECT_FALSE(launches.shortages[0].bears_on({.host = 8e9}));
  EXPECT_TRUE(launches.shortages[0].bears_on({.gpu = 85e9, .host = 500e9}));
}

TEST(Shortage, ASmallPlanThatFailedDoesNotStarveFewerRanks) {
  const Launches launches{{{.memory = Memory::gpu, .use = {.ranks = 64, .capacity = kNode, .planned = {.gpu = 20e9}}}}};
  EXPECT_THAT(launches.planned(8).gpu / (kUsableShare * kNode.gpu),
              testing::AllOf(testing::Gt(0.7), testing::Le(0.85)));
}

TEST(Shortage, AHostThatHeldNothingOffloadedOnlyLosesTheSnapshot) {
  Launches launches;
  const Layout before = launches.choose(8).taken().layout;
  ASSERT_EQ(before.fullest().memory.offloaded, 0);
  launches.run_out_of(Memory::host, 8);
  const Layout after = launches.choose(8).taken().layout;
  EXPECT_EQ(after.describe(), before.describe());
  EXPECT_EQ(after.fullest().keep, before.fullest().keep);
  EXPECT_FALSE(after.has_room_for_snapshot);
}

TEST(Shortage, AHostThatRanOutIsGivenLess) {
  Launches launches;
  const double before = launches.planned(2).host;
  launches.run_out_of(Memory::host, 2);
  EXPECT_LT(launches.planned(2).host, before);
  EXPECT_TRUE(launches.choose(2).taken().fits);
}

}  // namespace
}  // namespace longhaul

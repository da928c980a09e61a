#include "kernels/cuda/pinned_pool.hpp"

#include <gmock/gmock.h>

#include <random>

namespace longhaul::kernels::nvidia {
namespace {

constexpr int64_t kMiB = 1 << 20;

class PinnedPoolTest : public testing::Test {
 protected:
  PinnedPoolTest() { machine() = {}; }

  static void finish_queued_work() { machine().events_reached = machine().events_recorded; }

  void* borrow(int64_t bytes) {
    const PinnedPool::Block block = pool.take(bytes);
    EXPECT_GE(block.bytes, bytes);
    pool.give_back(block, nullptr);
    return block.data;
  }

  PinnedPool pool;
};

TEST_F(PinnedPoolTest, WastesAtMostASixteenth) {
  borrow(4096 * kMiB + 1);
  EXPECT_EQ(machine().pinned_bytes, (4096 + 256) * kMiB);
}

TEST_F(PinnedPoolTest, ReusesABlockOnlyOnceTheGpuIsDoneWithIt) {
  void* first = borrow(100 * kMiB);
  EXPECT_NE(borrow(100 * kMiB), first);
  finish_queued_work();
  EXPECT_EQ(borrow(90 * kMiB), first);
  EXPECT_EQ(machine().pinnings, 2);
}

TEST_F(PinnedPoolTest, WaitsForAHugeBlockRatherThanPinAnother) {
  void* first = borrow(1024 * kMiB);
  EXPECT_EQ(borrow(1024 * kMiB), first);
  EXPECT_EQ(machine().events_reached, 1);
}

TEST_F(PinnedPoolTest, SettlesUnderChangingLengths) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto step = [&] {
    const int64_t bytes = std::uniform_int_distribution<int64_t>(10 * kMiB, 100 * kMiB)(random);
    for (int layer = 0; layer < 4; ++layer) borrow(bytes);
    finish_queued_work();
  };
  for (int warm_up = 0; warm_up < 300; ++warm_up) step();
  const int pinnings = machine().pinnings;
  for (int later = 0; later < 300; ++later) step();
  EXPECT_EQ(machine().pinnings, pinnings);
  EXPECT_LE(machine().pinned_bytes, 2 * 4 * 100 * kMiB);
}

TEST_F(PinnedPoolTest, FreesWhatItKeepsBeforeGivingUp) {
  machine().pinnable_bytes = 100 * kMiB;
  borrow(20 * kMiB);
  finish_queued_work();
  borrow(96 * kMiB);
  EXPECT_THAT([&] { borrow(10 * kMiB); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("pinning 10 MiB")));
}

}  // namespace
}  // namespace longhaul::kernels::nvidia

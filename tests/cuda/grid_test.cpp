// The host's imitation of a GPU must catch the faults that it is trusted to catch.

#include <gmock/gmock.h>

#include <array>
#include <set>

#include "kernels/cuda/launch.cuh"

namespace longhaul::kernels::nvidia {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

template <class... Arguments>
void run(void (*kernel)(Arguments...), int threads, Arguments... arguments) {
  launch(Queue{}, "test", kernel, 1, threads, arguments...);
}

TEST(HostGrid, ReducesOverEveryThreadOfABlock) {
  for (const int threads : {32, 96, 1024}) {
    std::vector<float> sums(threads);
    run(+[](float* out) { out[threadIdx.x] = reduce_block(1.0F + threadIdx.x, Sum{}); }, threads, sums.data());
    EXPECT_THAT(sums, testing::Each(threads * (threads + 1) / 2));
  }
}

TEST(HostGrid, RefusesABarrierThatSomeThreadsMiss) {
  const auto whole_warp_leaves = +[] {
    if (threadIdx.x < 32) __syncthreads();
  };
  const auto two_barriers = +[] {
    if (threadIdx.x == 5) {  // NOLINT(bugprone-branch-clone)
      __syncthreads();
    } else {
      __syncthreads();
    }
  };
  EXPECT_THAT([&] { run(whole_warp_leaves, 64); }, ThrowsMessage<std::runtime_error>(HasSubstr("one has returned")));
  EXPECT_THAT([&] { run(two_barriers, 64); }, ThrowsMessage<std::runtime_error>(HasSubstr("threads 0 and 5")));
}

TEST(HostGrid, RefusesAShuffleThatSomeLanesMiss) {
  const auto kernel = +[] {
    if (threadIdx.x != 31) from_partner(1.0F, 1);
  };
  EXPECT_THAT([&] { run(kernel, 32); }, ThrowsMessage<std::runtime_error>(HasSubstr("at a shuffle")));
}

TEST(HostGrid, ShowsAMissingBarrierWhicheverThreadWrites) {
  const auto racy = +[](unsigned writer, int* shared, int* seen) {
    if (threadIdx.x == writer) *shared = 1;
    if (threadIdx.x == 40) *seen = *shared;
  };
  for (const unsigned writer : {0U, 39U, 41U, 95U}) {
    std::set<int> outcomes;
    for (int attempt = 0; attempt < 40; ++attempt) {
      int shared = 0, seen = -1;
      run(racy, 96, writer, &shared, &seen);
      outcomes.insert(seen);
    }
    EXPECT_THAT(outcomes, testing::ElementsAre(0, 1)) << writer;
  }
}

TEST(HostGridDeathTest, StopsAtAMisalignedPack) {
  alignas(16) std::array<float, 8> values{1, 2, 3, 4};
  const auto read = +[](float* data) { data[0] = load<float, 4>(data, 0)[3]; };
  const auto write = +[](float* data) { store<__nv_bfloat16, 8>(data, 0, {}); };
  run(read, 32, values.data());
  EXPECT_EQ(values[0], 4);
  EXPECT_DEATH(run(read, 32, values.data() + 2), "");
  EXPECT_DEATH(run(write, 32, values.data() + 2), "");
}

}  // namespace
}  // namespace longhaul::kernels::nvidia

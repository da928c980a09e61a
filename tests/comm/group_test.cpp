// One suite for every transport, on four ranks.
#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <gmock/gmock.h>

#include "longhaul/comm/check.hpp"

#include "comm/mpi/mpi_transport.hpp"
#include "fake_nccl.hpp"
#include "lazy_device.hpp"
#include "support/mpi.hpp"

namespace longhaul::comm {
namespace {

using test::world;
using testing::HasSubstr;
using testing::ThrowsMessage;

const std::vector<at::ScalarType> float_types = {at::kFloat, at::kDouble, at::kBFloat16};
const std::vector<at::ScalarType> all_types = {at::kFloat, at::kDouble, at::kBFloat16, at::kLong, at::kInt, at::kByte};
const std::vector<int64_t> counts = {0, 1, 3, 1001, 150001};  // the last takes several pieces

class GroupTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    at::set_num_threads(1);
    const cluster::Cluster& cluster = test::mpi_cluster();
    if (GetParam().starts_with("gpu_")) {
      const int gpus = static_cast<int>(kernels::survey_gpus().uuids.size());
      if (gpus == 0) GTEST_SKIP() << "needs the CUDA build and a GPU";
      device = kernels::open_device({.kind = "cuda", .gpu = cluster.node().rank() % gpus});
      transport = open_transport(GetParam() == "gpu_mpi" ? "mpi" : "nccl", cluster, *device, 600, /*may_share=*/true);
      return;
    }
    device = std::make_unique<test::LazyDevice>();
    if (GetParam() == "mpi") transport = open_transport("auto", cluster, *device, 600);
    if (GetParam() == "staged") transport = open_mpi_transport(*device, true);
    if (GetParam() == "fake_nccl") transport = test::open_fake_nccl_transport(cluster, *device);
  }

  void TearDown() override {
    if (transport) transport->synchronize();
  }

  std::unique_ptr<Group> group_of(int color, const std::string& label = "test") const {
    return transport->make_group(world().split(color, -world().rank()), label);  // numbered unlike the world
  }

  // Groups of four, of three beside one, and of two.
  std::vector<std::unique_ptr<Group>> groups() const {
    std::vector<std::unique_ptr<Group>> made;
    for (const int color : {0, world().rank() / 3, world().rank() % 2}) made.push_back(group_of(color));
    return made;
  }

  // Whole numbers so small that every type adds them exactly.
  Tensor values(int64_t count, int seed, at::ScalarType type = at::kFloat) const {
    return at::arange(count, at::kInt).add_(seed * 5).remainder_(41).to(device->place(), type);
  }

  Tensor blank(int64_t count, at::ScalarType type = at::kFloat) const { return values(count, 0, type).fill_(77); }

  Tensor sum_of_values(const Group& group, int64_t count, at::ScalarType type = at::kFloat) const {
    const Tensor sum = values(count, 0, type);
    for (int rank = 1; rank < group.size(); ++rank) sum.add_(values(count, rank, type));
    return sum;
  }

  static Tensor part(const Tensor& whole, int index, int64_t count) { return whole.narrow(0, index * count, count); }

  template <class Case>
  void for_each_case(const std::vector<at::ScalarType>& types, const Case& run) const {
    for (const auto& group : groups()) {
      for (const at::ScalarType type : types) {
        for (const int64_t count : counts) {
          SCOPED_TRACE(longhaul::str(group->size(), " ranks, ", count, " of ", type));
          run(*group, count, type);
        }
      }
    }
  }

  std::unique_ptr<kernels::Device> device;
  std::unique_ptr<Transport> transport;
};

TEST_P(GroupTest, AllReduceSums) {
  for_each_case(float_types, [&](Group& group, int64_t count, at::ScalarType type) {
    const Tensor mine = values(count, group.rank(), type);
    group.all_reduce(mine).wait();
    EXPECT_TRUE(mine.equal(sum_of_values(group, count, type)));
  });
}

TEST_P(GroupTest, ReduceScatterSumsApartAndInPlace) {
  for_each_case(float_types, [&](Group& group, int64_t count, at::ScalarType type) {
    const Tensor whole = values(count * group.size(), group.rank(), type), before = whole.clone();
    const Tensor expected = part(sum_of_values(group, whole.numel(), type), group.rank(), count);
    const Tensor apart = blank(count, type), own = part(whole, group.rank(), count);
    group.reduce_scatter(apart, whole).wait();
    EXPECT_TRUE(apart.equal(expected));
    EXPECT_TRUE(whole.equal(before));
    group.reduce_scatter(own, whole).wait();
    EXPECT_TRUE(own.equal(expected));
  });
}

TEST_P(GroupTest, AllGatherCollectsApartAndInPlace) {
  for_each_case(all_types, [&](Group& group, int64_t count, at::ScalarType type) {
    const Tensor apart = blank(count * group.size(), type), in_place = apart.clone();
    group.all_gather(apart.view({group.size(), count}), values(count, group.rank(), type)).wait();
    group.all_gather(in_place, part(in_place, group.rank(), count).copy_(values(count, group.rank(), type))).wait();
    for (int rank = 0; rank < group.size(); ++rank) {
      EXPECT_TRUE(part(apart, rank, count).equal(values(count, rank, type)));
    }
    EXPECT_TRUE(in_place.equal(apart));
  });
}

TEST_P(GroupTest, AllToAllTransposes) {
  for_each_case({at::kBFloat16, at::kLong}, [&](Group& group, int64_t count, at::ScalarType type) {
    const Tensor received = blank(count * group.size(), type);
    group.all_to_all(received, values(received.numel(), group.rank(), type)).wait();
    for (int rank = 0; rank < group.size(); ++rank) {
      EXPECT_TRUE(part(received, rank, count).equal(part(values(received.numel(), rank, type), group.rank(), count)));
    }
  });
}

TEST_P(GroupTest, ExchangeMatchesMessagesInOrder) {
  for_each_case({at::kBFloat16, at::kLong}, [&](Group& group, int64_t count, at::ScalarType type) {
    if (group.size() == 1) return group.exchange({}, {}).wait();
    const int next = (group.rank() + 1) % group.size(), previous = (group.rank() + group.size() - 1) % group.size();
    const Tensor first = blank(count, type), second = blank(count, type);
    group
        .exchange({{next, values(count, group.rank(), type)}, {next, values(count, group.rank() + 4, type)}},
                  {{previous, first}, {previous, second}})
        .wait();
    EXPECT_TRUE(first.equal(values(count, previous, type)));
    EXPECT_TRUE(second.equal(values(count, previous + 4, type)));
  });
}

TEST_P(GroupTest, ExchangeNeedsOnlyTheRanksNamed) {
  const auto group = group_of(0);
  const Tensor token = values(5000, group->rank());
  if (group->rank() > 0) group->exchange({}, {{group->rank() - 1, token}}).wait();
  if (group->rank() + 1 < group->size()) group->exchange({{group->rank() + 1, token}}, {}).wait();
  EXPECT_TRUE(token.equal(values(5000, 0)));
}

TEST_P(GroupTest, RoundedSumsHaveTheSameBitsOnEveryRankAndEveryTime) {
  const auto group = group_of(0);
  for (const at::ScalarType type : float_types) {
    const Tensor first = values(70001, group->rank(), at::kDouble).sin_().mul_(group->rank() + 0.1).to(type);
    const Tensor second = first.clone(), all = blank(first.numel() * group->size(), type);
    group->all_reduce(first).wait();
    group->all_reduce(second).wait();
    group->all_gather(all, first).wait();
    EXPECT_TRUE(all.equal(second.repeat(group->size())));
  }
}

TEST_P(GroupTest, ManyOperationsAreInFlightAndWaitedForInAnyOrder) {
  constexpr int64_t count = 40000;  // too long for MPI to send eagerly
  const auto row = group_of(world().rank() / 2), column = group_of(world().rank() % 2), all = group_of(0);
  std::vector<Pending> pending;
  std::vector<std::pair<Tensor, Tensor>> results;
  for (int round = 0; round < 4; ++round) {
    for (Group* group : {row.get(), column.get()}) {
      const int other = 1 - group->rank();
      const Tensor gathered = blank(2 * count), dealt = blank(2 * count), received = blank(count);
      const Tensor summed = values(count, all->rank());
      pending.push_back(group->all_gather(gathered, values(count, round + group->rank())));
      pending.push_back(group->exchange({{other, values(count, round - other + 9)}}, {{other, received}}));
      pending.push_back(all->all_reduce(summed));
      pending.push_back(group->all_to_all(dealt, values(2 * count, round + group->rank())));
      results.emplace_back(part(gathered, other, count), values(count, round + other));
      results.emplace_back(received, values(count, round - group->rank() + 9));
      results.emplace_back(summed, sum_of_values(*all, count));
      results.emplace_back(part(dealt, other, count), part(values(2 * count, round + other), group->rank(), count));
    }
  }
  for (size_t i = 0; i < pending.size(); ++i) {
    const size_t chosen = (i * (2 * world().rank() + 5) + 31) % pending.size();  // an odd stride visits all 32
    pending[chosen].wait();
    EXPECT_TRUE(results[chosen].first.equal(results[chosen].second)) << chosen;
  }
}

TEST_P(GroupTest, LongSumsTakeSeveralRounds) {
  const auto pair = group_of(world().rank() / 2);
  if (world().rank() >= 2) return;
  constexpr int64_t count = (int64_t{1} << 22) + 5;
  const Tensor whole = values(2 * count, pair->rank(), at::kDouble), own = blank(count, at::kDouble);
  const Tensor expected = sum_of_values(*pair, 2 * count, at::kDouble);
  pair->reduce_scatter(own, whole).wait();
  pair->all_reduce(whole).wait();
  EXPECT_TRUE(own.equal(part(expected, pair->rank(), count)));
  EXPECT_TRUE(whole.equal(expected));
}

TEST_P(GroupTest, MisuseIsNamedBeforeAnyTraffic) {
  const auto group = group_of(0, "data");
  const Tensor whole = blank(8);
  const auto fails_with = [](const char* text) { return ThrowsMessage<std::runtime_error>(HasSubstr(text)); };
  EXPECT_THAT([&] { group->all_reduce(whole.view({2, 4}).t()).wait(); },
              fails_with("all_reduce in the data group: needs contiguous"));
  EXPECT_THAT([&] { group->all_reduce(blank(8, at::kLong)).wait(); }, fails_with("cannot sum Long"));
  EXPECT_THAT([&] { group->all_gather(whole, blank(3)).wait(); }, fails_with("8 elements are not 4 parts of 3"));
  EXPECT_THAT([&] { group->all_gather(whole, blank(2, at::kInt)).wait(); }, fails_with("mixes Float and Int"));
  EXPECT_THAT([&] { group->reduce_scatter(whole.narrow(0, 1, 2), whole).wait(); }, fails_with("this rank's own"));
  EXPECT_THAT([&] { group->all_to_all(whole, whole).wait(); }, fails_with("in place"));
  EXPECT_THAT([&] { group->all_to_all(blank(6), blank(6)).wait(); }, fails_with("cannot deal 6"));
  EXPECT_THAT([&] { group->exchange({{group->rank(), whole}}, {}).wait(); }, fails_with("has no peer"));
  EXPECT_THAT([&] { group->exchange({}, {{4, whole}}).wait(); }, fails_with("has no peer 4"));
}

TEST_P(GroupTest, TheSelfTestPasses) {
  for (const auto& group : groups()) {
    const auto checks = check_collectives(*transport, *group, *device, 10000);
    EXPECT_EQ(checks.size(), group->size() > 1 ? 10U : 8U);
    for (const CollectiveCheck& check : checks) {
      EXPECT_TRUE(check.passed) << check.name;
      EXPECT_EQ(check.bytes_per_second > 0, group->size() > 1) << check.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Transports, GroupTest, testing::Values("mpi", "staged", "fake_nccl", "gpu_mpi", "gpu_nccl"),
                         [](const auto& kind) { return kind.param; });

}  // namespace
}  // namespace longhaul::comm

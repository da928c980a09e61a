// What is particular to one transport, on four ranks.
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <gmock/gmock.h>

#include "longhaul/cluster/agree.hpp"
#include "longhaul/comm/check.hpp"

#include "comm/choice.hpp"
#include "comm/mpi/mpi_transport.hpp"
#include "fake_nccl.hpp"
#include "lazy_device.hpp"
#include "support/mpi.hpp"
#include "support/refusal.hpp"

namespace longhaul::comm {
namespace {

using test::world;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

const test::LazyDevice device;

TEST(Choice, AutoIsNcclOnlyWithAGpuForEachRank) {
  EXPECT_TRUE(chooses_nccl("auto", {.built_with_nccl = true, .on_gpus = true}));
  EXPECT_FALSE(chooses_nccl("auto", {.built_with_nccl = true, .on_gpus = true, .shared = true, .may_share = true}));
  EXPECT_FALSE(chooses_nccl("auto", {.built_with_nccl = true}));
  EXPECT_FALSE(chooses_nccl("auto", {}));
  EXPECT_FALSE(chooses_nccl("mpi", {.built_with_nccl = true, .on_gpus = true}));
}

TEST(Choice, RanksBarredFromEachOthersGpusAreToldTheFix) {
  const Hardware hardware{.built_with_nccl = true, .on_gpus = true, .isolated = true};
  for (const char* kind : {"auto", "nccl"}) {
    EXPECT_THAT(test::refusal([&] { chooses_nccl(kind, hardware); }), HasSubstr("--gpu-bind=none"));
  }
  EXPECT_FALSE(chooses_nccl("mpi", hardware));
}

TEST(Choice, NcclIsRefusedWhereItCannotWork) {
  const auto refusal = [](const Hardware& hardware) { return test::refusal([&] { chooses_nccl("nccl", hardware); }); };
  EXPECT_THAT(refusal({}), HasSubstr("transport: nccl needs the CUDA build"));
  EXPECT_THAT(refusal({.built_with_nccl = true}), HasSubstr("the device is the CPU"));
  EXPECT_THAT(refusal({.built_with_nccl = true, .on_gpus = true, .shared = true}), HasSubstr("share_gpus: true"));
  EXPECT_TRUE(chooses_nccl("nccl", {.built_with_nccl = true, .on_gpus = true, .shared = true, .may_share = true}));
  EXPECT_THAT([] { open_transport("nccl", test::mpi_cluster(), device, 60); },
              testing::Throws<cluster::Agreed>(testing::Property(&cluster::Agreed::code, ExitCode::bad_input)));
}

TEST(Mpi, MovesMoreThanAnIntCounts) {
  constexpr int64_t count = (int64_t{1} << 31) + 4099, stride = 1000003;
  double lack = cluster::available_host_bytes() < 4 * count ? 1 : 0;
  world().max("asking for memory", {&lack, 1});
  if (lack > 0) GTEST_SKIP() << "needs 8 GiB of free memory";
  const auto transport = open_mpi_transport(device, false);
  const auto group = transport->make_group(world(), "test");
  if (group->rank() >= 2) return;
  const Tensor bytes = at::empty({count}, at::kByte), marks = bytes.slice(0, (count - 1) % stride, count, stride);
  const Tensor expected = at::ones(marks.sizes(), at::kLong).cumsum(0).remainder_(251).to(at::kByte);
  if (group->rank() == 0) {
    marks.copy_(expected);
    group->exchange({{1, bytes}}, {}).wait();
  } else {
    group->exchange({}, {{0, bytes}}).wait();
  }
  EXPECT_TRUE(marks.equal(expected));
}

TEST(Mpi, SumsBfloat16InFloat32) {
  const auto transport = open_mpi_transport(device, false);
  const Tensor value = at::ones({1}, at::kBFloat16).mul_(world().rank() == 0 ? 256 : 1);
  transport->make_group(world(), "test")->all_reduce(value).wait();
  EXPECT_EQ(value.item<float>(), 260);  // 259, rounded once; 256 + 1 is 256
}

TEST(Mpi, NamesAMessageThatIsTooShort) {
  const auto transport = open_mpi_transport(device, false);
  const auto group = transport->make_group(world(), "ring");
  if (group->rank() == 0) group->exchange({{1, at::ones({2})}}, {}).wait();
  if (group->rank() != 1) return;
  const auto receive = [&] { group->exchange({}, {{0, at::ones({3})}}).wait(); };
  EXPECT_THAT(receive, ThrowsMessage<std::runtime_error>(HasSubstr("exchange in the ring group: rank 0 of the group")));
}

// Loses the result of every gather on one rank.
class ForgetfulGroup final : public Group {
 public:
  explicit ForgetfulGroup(Group& sound) : sound_(sound) {}
  int rank() const override { return sound_.rank(); }
  int size() const override { return sound_.size(); }
  Pending all_reduce(const Tensor& values) override { return sound_.all_reduce(values); }
  Pending all_gather(const Tensor& whole, const Tensor& part) override {
    return sound_.all_gather(rank() == 2 ? whole.clone() : whole, part);
  }
  Pending reduce_scatter(const Tensor& part, const Tensor& whole) override {
    return sound_.reduce_scatter(part, whole);
  }
  Pending all_to_all(const Tensor& received, const Tensor& sent) override { return sound_.all_to_all(received, sent); }
  Pending exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    return sound_.exchange(sends, receives);
  }

 private:
  Group& sound_;
};

TEST(SelfTest, EveryRankHearsOfOneRanksWrongValues) {
  const auto transport = open_mpi_transport(device, false);
  const auto sound = transport->make_group(world(), "test");
  ForgetfulGroup group(*sound);
  for (const CollectiveCheck& check : check_collectives(*transport, group, device, 1000)) {
    EXPECT_EQ(check.passed, !check.name.starts_with("all_gather")) << check.name;
  }
}

// The message with which synchronize() ends after these calls on two groups of all ranks.
std::string nccl_failure(const std::function<void(Group&, Group&)>& calls) {
  try {
    const auto transport = test::open_fake_nccl_transport(test::mpi_cluster(), device);
    const auto data = transport->make_group(world(), "data"), ring = transport->make_group(world(), "ring");
    calls(*data, *ring);
    transport->synchronize();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "none";
}

TEST(Nccl, RanksThatDisagreeFailByName) {
  const bool odd_one = world().rank() == 3;
  EXPECT_THAT(nccl_failure([&](Group& data, Group&) { data.all_reduce(at::ones({odd_one ? 5 : 4})).wait(); }),
              AllOf(HasSubstr("NCCL all_reduce in the data group failed"), HasSubstr("of 5 Float")));
  EXPECT_THAT(nccl_failure([&](Group& data, Group&) {
                data.all_reduce(at::ones({4}, odd_one ? at::kHalf : at::kBFloat16)).wait();
              }),
              AllOf(HasSubstr("of 4 Half"), HasSubstr("of 4 BFloat16")));
  EXPECT_THAT(nccl_failure([&](Group& data, Group& ring) {
                Pending first = (odd_one ? ring : data).all_reduce(at::ones({4}));
                (odd_one ? data : ring).all_reduce(at::ones({4})).wait();
                first.wait();
              }),
              HasSubstr(odd_one ? "in the ring group failed" : "in the data group failed"));
}

TEST(Nccl, TensorsLiveUntilTheWaitAndResultsComeNoSooner) {
  const auto transport = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  const auto group = transport->make_group(world(), "data");
  const Tensor values = at::ones({4});
  Pending sum = group->all_reduce(values);
  EXPECT_EQ(values.use_count(), 2U);
  EXPECT_EQ(values.sum().item<float>(), 4);
  sum.wait();
  EXPECT_EQ(values.use_count(), 1U);
  EXPECT_EQ(values.sum().item<float>(), 16);
}

TEST(Nccl, TeardownFinishesWhatIsInFlight) {
  const auto transport = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  const Tensor values = at::ones({1});
  const Pending sum = transport->make_group(world(), "data")->all_reduce(values);
  EXPECT_EQ(values.item<float>(), 4);
}

TEST(Nccl, UnwindingDoesNotWaitForOtherRanks) {
  const auto calls = [](Group& data, Group&) {
    if (data.rank() != 0) return;
    const Pending lonely = data.all_reduce(at::ones({1}));
    fail("out of memory");
  };
  EXPECT_EQ(nccl_failure(calls), world().rank() == 0 ? "out of memory" : "none");
}

}  // namespace
}  // namespace longhaul::comm

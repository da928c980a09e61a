#include <gmock/gmock.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/stop_vote.hpp"
#include "longhaul/cluster/watchdog.hpp"

#include "support/mpi.hpp"
#include "support/scratch.hpp"

namespace longhaul::cluster {
namespace {

using test::world;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::Optional;

std::string host() { return test::mpi_cluster().host(0); }

// "CODE: message" of the Agreed that `how` throws.
std::string verdict(decltype(agree) how, const std::function<void()>& work) {
  try {
    how(world(), "the work", work);
  } catch (const Agreed& agreed) {
    return str(static_cast<int>(agreed.code()), ": ", agreed.what());
  }
  return "done";
}

void work_until_stopped() {
  for (const Stopwatch watch; watch.seconds() < 60; std::this_thread::sleep_for(1ms)) throw_if_stopping();
}

TEST(Cluster, FindsItsRanksOnOneNode) {
  const Cluster& cluster = test::mpi_cluster();
  EXPECT_EQ(cluster.world().size(), 3);
  EXPECT_EQ(cluster.node().size(), 3);
  EXPECT_EQ(cluster.node_count(), 1);
  EXPECT_EQ(cluster.host(2), cluster.host(0));
}

TEST(Communicator, Reduces) {
  std::vector<double> sums{1.0 * world().rank(), -1.0 * world().rank()}, maxima = sums;
  world().sum("sum", sums);
  world().max("max", maxima);
  EXPECT_THAT(sums, ElementsAre(3, -3));
  EXPECT_THAT(maxima, ElementsAre(2, 0));
}

TEST(Communicator, BroadcastsAnyLengthFromAnyRoot) {
  for (const size_t length : {0, 1, 16'384, 16'385, (64 << 20) + 3}) {
    std::string sent(length, 'a');
    for (size_t at = 0; at < length; at += 4099) sent[length - 1 - at] = static_cast<char>(at);
    std::string text = world().rank() == 2 ? sent : "overwritten";
    world().broadcast("broadcast", text, 2);
    EXPECT_TRUE(text == sent) << length;
  }
}

TEST(Communicator, GathersTextsOfDifferentLengths) {
  EXPECT_THAT(world().all_gather("gather", std::string(world().rank(), 'x')), ElementsAre("", "x", "xx"));
  EXPECT_THAT(world().all_gather("gather", ""), ElementsAre("", "", ""));
}

TEST(Communicator, SplitsByColorInTheOrderOfTheKeys) {
  const Communicator part = world().split(world().rank() % 2, -world().rank());
  EXPECT_EQ(join(part.all_gather("gather", str(world().rank()))), world().rank() == 1 ? "1" : "2, 0");
}

class Agreement : public testing::TestWithParam<decltype(&agree)> {};
INSTANTIATE_TEST_SUITE_P(BothWays, Agreement, testing::Values(agree, agree_patiently));

TEST_P(Agreement, RunsTheWorkOnce) {
  int runs = 0;
  EXPECT_EQ(verdict(GetParam(), [&] { ++runs; }), "done");
  EXPECT_EQ(runs, 1);
}

TEST_P(Agreement, NamesTheRankOfBadInputOnlyIfRankZeroMissedIt) {
  const auto refuse_from = [](int first) {
    return [first] {
      if (world().rank() >= first) refuse("no such file");
    };
  };
  EXPECT_EQ(verdict(GetParam(), refuse_from(0)), "2: no such file");
  EXPECT_EQ(verdict(GetParam(), refuse_from(1)), str("2: no such file (seen by rank 1 on ", host(), ")"));
}

TEST_P(Agreement, PrefersAFailureToAStop) {
  const auto work = [] {
    if (world().rank() == 2) fail("disk full");
    throw Stopped("enough");
  };
  EXPECT_EQ(verdict(GetParam(), work), str("1: rank 2 on ", host(), ": the work failed: disk full"));
  EXPECT_EQ(verdict(GetParam(), [] { throw Stopped("enough"); }), "75: enough");
}

TEST(PatientAgreement, OneFailureEndsTheWorkOfAll) {
  bool ran_out = false;
  const auto work = [&] {
    if (world().rank() == 1) fail("disk full");
    work_until_stopped();
    ran_out = true;
  };
  EXPECT_EQ(verdict(agree_patiently, work), str("1: rank 1 on ", host(), ": the work failed: disk full"));
  EXPECT_FALSE(ran_out);
  EXPECT_NO_THROW(throw_if_stopping());
}

TEST(PatientAgreement, OutlastsTheWatchdogAndLeavesNoFile) {
  const test::Scratch scratch;
  {
    const Watchdog watchdog(test::mpi_cluster(), 2, scratch.path());
    const auto work = [] { std::this_thread::sleep_for(world().is_root() ? 4500ms : 0ms); };
    EXPECT_EQ(verdict(agree_patiently, work), "done");
  }
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

class Stopping : public testing::Test {
 protected:
  Stopping() {
    unsetenv("SLURM_JOB_ID");
    unsetenv("SLURM_JOB_END_TIME");
  }

  static void end_job_in(int seconds) { setenv("SLURM_JOB_END_TIME", str(std::time(nullptr) + seconds).c_str(), 1); }

  const test::Scratch scratch;  // each rank has its own, so only rank 0's stop file counts
  const std::filesystem::path stop_file = scratch.path() / "stop";
};

TEST_F(Stopping, GoesOnWithoutACause) {
  if (!world().is_root()) scratch.write("stop", "");
  EXPECT_EQ(StopVote(world(), {.stop_file = stop_file}).vote(1e9, 1e9), std::nullopt);
}

TEST_F(Stopping, KeepsAMarginOfTheMeasuredTimes) {
  StopVote stop(world(), {.duration_s = 10'000});
  EXPECT_EQ(stop.vote(3'000, 2'000), std::nullopt);
  EXPECT_THAT(stop.vote(7'000, 0), Optional(std::string("exit_duration_in_mins")));
  EXPECT_THAT(stop.vote(0, 5'000), Optional(std::string("exit_duration_in_mins")));
}

TEST_F(Stopping, ObeysTheSlurmTimeLimit) {
  end_job_in(1'000);
  StopVote stop(world(), {});
  EXPECT_EQ(stop.vote(100, 100), std::nullopt);
  EXPECT_THAT(stop.vote(400, 200), Optional(std::string("the Slurm time limit")));
}

TEST_F(Stopping, ARequestOutranksTheDeadlines) {
  end_job_in(0);
  scratch.write("stop", "");
  EXPECT_THAT(StopVote(world(), {.duration_s = 0, .stop_file = stop_file}).vote(1, 1),
              Optional(std::string("longhaul stop")));
}

TEST_F(Stopping, TheStopFileEndsPatientWork) {
  const StopVote stop(world(), {.stop_file = stop_file});
  const auto work = [&] {
    scratch.write("stop", "");
    work_until_stopped();
  };
  EXPECT_EQ(verdict(agree_patiently, work), "75: longhaul stop");
}

TEST_F(Stopping, ADeadlineEndsOnlyWorkThatLooks) {
  {
    const StopVote stop(world(), {.duration_s = 0});
    EXPECT_EQ(verdict(agree_patiently, throw_if_stopping), "75: exit_duration_in_mins");
    EXPECT_EQ(verdict(agree_patiently, [] {}), "done");
  }
  EXPECT_EQ(verdict(agree_patiently, throw_if_stopping), "done");
}

}  // namespace
}  // namespace longhaul::cluster

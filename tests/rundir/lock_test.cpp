#include <fstream>
#include <thread>

#include "longhaul/rundir/run_status.hpp"

#include "checkpoint/runs.hpp"
#include "rundir/run_lock.hpp"
#include "support/refusal.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using LockedRuns = Runs;

TEST_F(LockedRuns, OneLiveJobHoldsTheDirectoryAndTheStopRequest) {
  fs::path first_stop_file;
  {
    RunDirectory run(config, world);
    run.begin(0, test::sample_args);
    EXPECT_THAT(refusal(), AllOf(HasSubstr("in use by process"), HasSubstr(test::mpi_cluster().host(0))));
    EXPECT_EQ(read_run_status(directory).state, "running");
    on_root([&] { EXPECT_TRUE(request_stop(directory)); });
    EXPECT_TRUE(fs::exists(first_stop_file = run.stop_file()));
    world.barrier("looking");
  }
  world.barrier("releasing");
  EXPECT_EQ(read_run_status(directory).state, "failed");
  EXPECT_FALSE(request_stop(directory));
  on_root([&] { io::write_file(first_stop_file, ""); });
  RunDirectory run(config, world);
  EXPECT_FALSE(fs::exists(run.stop_file()));
  run.set_status("stopped", 0, "longhaul stop");
  on_root([&] { EXPECT_THAT(io::read_file(directory / "status.json"), HasSubstr("longhaul stop")); });
}

TEST(Lock, AHolderElsewhereCountsWhileItBeats) {
  const test::Scratch scratch;
  const fs::path claim = scratch.write(".lock1@node07@4242@1@elsewhere@17@9", "x");
  {
    const std::jthread elsewhere([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) std::ofstream(claim, std::ios::app) << 'x';
    });
    EXPECT_THAT(test::refusal([&] { RunLock(scratch.path(), {20ms, 20s}); }),
                HasSubstr("process 4242 on node07 (Slurm job 17)"));
  }
  const RunLock lock(scratch.path(), {20ms, 100ms});
  EXPECT_FALSE(fs::exists(claim));
}

TEST_F(LockedRuns, OfJobsThatStartTogetherExactlyOneWins) {
  on_root([&] { fs::create_directory(directory); });
  for (int round = 0; round < 10; ++round) {
    world.barrier("starting together");
    std::optional<RunLock> lock;
    test::refusal([&] { lock.emplace(directory, Heartbeat{50ms, 20s}); });
    double winners = lock ? 1 : 0;
    world.sum("counting", {&winners, 1});
    EXPECT_EQ(winners, 1);
  }
}

}  // namespace
}  // namespace longhaul::rundir

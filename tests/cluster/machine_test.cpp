#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <ctime>

#include "longhaul/base/text.hpp"

#include "cluster/resources.hpp"
#include "cluster/roll_call.hpp"
#include "cluster/slurm.hpp"
#include "support/scratch.hpp"

namespace longhaul::cluster {
namespace {

std::vector<int> shares(const std::vector<CpuGrant>& node) {
  std::vector<int> cores(node.size());
  for (size_t i = 0; i < node.size(); ++i) cores[i] = share_of_cores(cpu_grant_from_text(to_text(node[i])), node);
  return cores;
}

TEST(Cores, AreDividedAmongTheRanksThatHoldThem) {
  const CpuGrant first{{0, 1, 2, 3, 4, 5}}, second{{6, 7, 8, 9, 10, 11}};
  EXPECT_EQ(shares({{{0}}, {{1}}}), (std::vector{1, 1}));                        // bound to cores
  EXPECT_EQ(shares({first, second, first}), (std::vector{3, 6, 3}));             // bound to sockets
  EXPECT_EQ(shares({first, first, first}), (std::vector{2, 2, 2}));              // not bound
  EXPECT_EQ(shares(std::vector<CpuGrant>(8, first)), (std::vector<int>(8, 1)));  // oversubscribed
}

TEST(Cores, StayWithinAQuota) {
  const std::vector cpus{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  EXPECT_EQ(shares({{cpus, 4.5, "job"}, {cpus, 4.5, "job"}}), (std::vector{2, 2}));
  EXPECT_EQ(shares({{cpus, 4, "task 0"}, {cpus, 0.5, "task 1"}}), (std::vector{4, 1}));
}

TEST(Cgroups, Version2LimitsComeFromAnyEnclosingGroup) {
  const test::Scratch root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 800 kB\n");
  EXPECT_EQ(read_available_bytes(root.path()), 800 * 1024);
  EXPECT_EQ(read_total_bytes(root.path()), 810 * 1024);

  root.write("proc/self/cgroup", "0::/job/task\n");
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/job/memory.max", "10000\n");
  root.write("sys/fs/cgroup/job/memory.current", "9000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 4000\ninactive_file 3000\nactive_file 2000\n");
  root.write("sys/fs/cgroup/job/task/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/job/task/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/task/memory.current", "5\n");
  EXPECT_EQ(read_cpu_grant(root.path()).quota, 2.5);
  EXPECT_EQ(read_cpu_grant(root.path()).quota_owner, root.path() / "sys/fs/cgroup/job");
  EXPECT_EQ(read_available_bytes(root.path()), 6000);
  EXPECT_EQ(read_total_bytes(root.path()), 10000);
}

TEST(Cgroups, Version1HasAHierarchyForEachController) {
  const test::Scratch root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n3:memory:/unseen/container\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "300000\n");
  root.write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "10000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "9000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 3000\n");
  EXPECT_EQ(read_cpu_grant(root.path()).quota, 3);
  EXPECT_EQ(read_available_bytes(root.path()), 4000);
  EXPECT_EQ(read_total_bytes(root.path()), 10000);
}

TEST(Slurm, GrantsMemoryByNodeOrByCpu) {
  setenv("SLURM_MEM_PER_NODE", "0", 1);
  setenv("SLURM_CPUS_ON_NODE", "4", 1);
  unsetenv("SLURM_MEM_PER_CPU");
  EXPECT_EQ(granted_bytes(), std::nullopt);
  setenv("SLURM_MEM_PER_CPU", "100", 1);
  EXPECT_EQ(granted_bytes(), 400 << 20);
  setenv("SLURM_MEM_PER_NODE", "300", 1);
  EXPECT_EQ(granted_bytes(), 300 << 20);
  for (const char* name : {"SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"}) unsetenv(name);
}

TEST(Slurm, ParsesDurations) {
  EXPECT_EQ(parse_slurm_duration("0:59"), 59);
  EXPECT_EQ(parse_slurm_duration("1:08:09"), 4089);
  EXPECT_EQ(parse_slurm_duration("2-03:00:01"), 183'601);
  EXPECT_EQ(parse_slurm_duration("UNLIMITED"), HUGE_VAL);
  for (const char* other : {"", "INVALID", "NOT_SET", "1:", "1x2"})
    EXPECT_EQ(parse_slurm_duration(other), std::nullopt);
}

// Job 7, in which the only command is a squeue that the test writes.
class SlurmJob : public testing::Test {
 protected:
  SlurmJob() {
    setenv("PATH", scratch_.path().c_str(), 1);
    setenv("SLURM_JOB_ID", "7", 1);
    unsetenv("SLURM_JOB_END_TIME");
  }
  ~SlurmJob() override {
    setenv("PATH", path_.c_str(), 1);
    unsetenv("SLURM_JOB_ID");
    unsetenv("SLURM_JOB_END_TIME");
  }

  void squeue_does(const std::string& script) const {
    std::filesystem::permissions(scratch_.write("squeue", "#!/bin/sh\n" + script), std::filesystem::perms::owner_all);
  }

 private:
  test::Scratch scratch_;
  std::string path_ = std::getenv("PATH");
};

TEST_F(SlurmJob, AsksSqueueForItsOwnLimit) {
  squeue_does("echo 8 0:01; echo 7 1:00:00");
  TimeLimit limit;
  EXPECT_FALSE(limit.is_within(3000));
  EXPECT_TRUE(limit.is_within(3600));
  EXPECT_FALSE(limit.is_within(3000));  // as when a save proves quicker than was guessed
}

TEST_F(SlurmJob, IgnoresTheUsersFilters) {
  squeue_does(R"([ -n "$SQUEUE_PARTITION" ] || echo 7 1:00)");
  setenv("SQUEUE_PARTITION", "another", 1);
  EXPECT_TRUE(TimeLimit().is_within(100));
  unsetenv("SQUEUE_PARTITION");
}

TEST_F(SlurmJob, NoticesAnExtension) {
  setenv("SLURM_JOB_END_TIME", str(std::time(nullptr) + 100).c_str(), 1);
  squeue_does("echo 7 1-00:00:00");
  EXPECT_FALSE(TimeLimit().is_within(200));
}

TEST_F(SlurmJob, KeepsWhatItKnowsIfSqueueIsMissingOrHangs) {
  EXPECT_FALSE(TimeLimit().is_within(1e9));
  setenv("SLURM_JOB_END_TIME", str(std::time(nullptr) + 100).c_str(), 1);
  squeue_does("exec /bin/sleep 1000");
  EXPECT_TRUE(TimeLimit().is_within(200));
}

TEST(RollCall, HasOneCallerAndLeavesNothing) {
  const test::Scratch scratch;
  const RollCall call(scratch.path() / "moved/away/call");
  EXPECT_FALSE(call.is_open());
  EXPECT_TRUE(call.open());
  EXPECT_FALSE(call.open());
  call.answer(1);
  EXPECT_EQ(call.close(3), (std::vector{0, 2}));
  call.answer(2);
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

TEST(RollCall, ListsRanksByHost) {
  EXPECT_EQ(describe_ranks({1, 2, 3, 4, 6}, {"b", "b", "a", "a", "a", "a", "a"}), "rank 1 on b; ranks 2-4, 6 on a");
}

}  // namespace
}  // namespace longhaul::cluster

// Which rank takes which GPU, on four ranks.
#include "longhaul/train/gpu_choice.hpp"

#include <gmock/gmock.h>

#include <set>

#include "longhaul/base/random.hpp"
#include "longhaul/cluster/agree.hpp"

#include "support/mpi.hpp"

namespace longhaul::train {
namespace {

using kernels::GpuSurvey;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// A letter stands for a GPU.
std::vector<std::string> gpus(const std::string& letters) {
  std::vector<std::string> uuids;
  for (const char letter : letters) uuids.emplace_back(1, letter);
  return uuids;
}

std::string assigned(const std::vector<std::string>& ranks) {
  std::vector<std::vector<std::string>> visible;
  visible.reserve(ranks.size());
  for (const std::string& letters : ranks) visible.push_back(gpus(letters));
  std::string taken;
  for (const int place : assign_gpus(visible)) taken += ranks[taken.size()].at(place);
  return taken;
}

TEST(AssignGpus, GivesEachRankItsOwnUnderAnyBinding) {
  EXPECT_EQ(assigned({"abcd", "abcd", "abcd", "abcd"}), "abcd");
  EXPECT_EQ(assigned({"c", "a", "d", "b"}), "cadb");
  EXPECT_EQ(assigned({"ab", "cd", "ab", "cd"}), "acbd");  // by socket, with the ranks dealt in turn
  EXPECT_EQ(assigned({"ab", "ba"}), "ab");
  EXPECT_EQ(assigned({"abc", "ab", "a"}), "cba");
  EXPECT_EQ(assigned({"ab", "ab", "ab", "ab"}), "abab");
}

TEST(AssignGpus, SharesOnlyWhereNoOrderAvoidsIt) {
  uint64_t draws = 0;
  for (int round = 0; round < 300; ++round) {
    std::string order = "abcde";
    std::vector<std::string> ranks(order.size());
    for (std::string& letters : ranks) {
      for (uint64_t count = 1 + random_bits(1, draws++) % 3; count > 0; --count) {
        const char letter = order[random_bits(1, draws++) % order.size()];
        if (letters.find(letter) == std::string::npos) letters += letter;
      }
    }
    const auto sees = [](const std::string& letters, char gpu) { return letters.find(gpu) != std::string::npos; };
    bool is_possible = false;
    do {
      is_possible = std::ranges::equal(ranks, order, sees);
    } while (!is_possible && std::ranges::next_permutation(order).found);
    const std::string taken = assigned(ranks);
    EXPECT_EQ(std::set(taken.begin(), taken.end()).size() == ranks.size(), is_possible) << join(ranks);
  }
}

// Ranks 0 and 1 are a sound node with two GPUs, and ranks 2 and 3 are a node with this survey.
std::string outcome(const GpuSurvey& second, bool may_share = false) {
  const cluster::Communicator& world = test::mpi_cluster().world();
  const GpuSurvey own = world.rank() < 2 ? GpuSurvey{.uuids = gpus("xy")} : second;
  try {
    const GpuChoice choice = choose_gpu(own, may_share, world, world.split(world.rank() / 2, world.rank()));
    return join(world.all_gather("comparing", str(own.uuids[choice.gpu], choice.sharers)), " ");
  } catch (const cluster::Agreed& agreed) {
    return str("exit ", static_cast<int>(agreed.code()), ": ", agreed.what());
  }
}

TEST(ChooseGpu, SharesOnlyWhenAsked) {
  EXPECT_EQ(outcome({.uuids = gpus("ab")}), "x1 y1 a1 b1");
  EXPECT_EQ(outcome({.uuids = gpus("ab")}, true), "x1 y1 a1 b1");
  EXPECT_EQ(outcome({.uuids = gpus("a")}, true), "x1 y1 a2 a2");
  EXPECT_THAT(outcome({.uuids = gpus("a")}),
              AllOf(StartsWith("exit 2: 2 ranks on one node see 1 GPU"), HasSubstr("share_gpus: true")));
  EXPECT_THAT(outcome({.uuids = gpus(test::mpi_cluster().world().rank() == 2 ? "a" : "")}), StartsWith("exit 2: "));
}

TEST(ChooseGpu, ANodeThatLostItsGpusFailsByName) {
  const std::string failure = str("exit 1: rank 2 on ", test::mpi_cluster().host(2));
  EXPECT_THAT(outcome({.obstacle = "CUDA does not start: unknown error", .is_fault = true}),
              AllOf(StartsWith(failure), HasSubstr("CUDA does not start")));
  EXPECT_THAT(outcome({.obstacle = "no NVIDIA driver is installed"}), StartsWith(failure));
  EXPECT_THAT(outcome({.uuids = gpus("a"), .allocated = 2}),
              AllOf(StartsWith(failure), HasSubstr("fewer GPUs than Slurm gave: 1 for 2 ranks")));
}

}  // namespace
}  // namespace longhaul::train

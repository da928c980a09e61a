#include "longhaul/plan/choose.hpp"

#include <gmock/gmock.h>

#include <algorithm>

#include "longhaul/base/random.hpp"
#include "longhaul/base/text.hpp"

#include "plan/models.hpp"
#include "support/refusal.hpp"

namespace longhaul {
namespace {

using test::chosen;
using test::gpus;
using test::workload;
using testing::HasSubstr;
using Words = std::vector<std::string>;

ModelSpec small_model(int64_t layers, int64_t kv_heads) {
  return describe_model(str(R"({"model_type": "llama", "vocab_size": 1000, "hidden_size": 256, "intermediate_size": 700,
      "num_attention_heads": 4, "num_hidden_layers": )",
                            layers, R"(, "num_key_value_heads": )", kv_heads, "}"),
                        "config.json");
}

TEST(Choice, AGpuComputesTheDeltaRuleAtItsFloat32Rate) {
  const ModelSpec hybrid = describe_model(R"({"model_type": "qwen3_5_text", "vocab_size": 1000, "hidden_size": 1024,
      "intermediate_size": 2048, "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2})",
                                          "config.json");
  Allocation slower = gpus(1);
  slower.rates.float32 /= 2;
  const auto slowdown = [&](const ModelSpec& model) {
    const Workload work = workload(8192, {}, model);
    return chosen(work, slower).time.compute / chosen(work, gpus(1)).time.compute;
  };
  EXPECT_GT(slowdown(hybrid), 1.3);
  EXPECT_EQ(slowdown(small_model(4, 2)), 1);
}

TEST(Choice, ExpertsTakeFewerLaunchesWhereTheirProductsAreGrouped) {
  const ModelSpec model = describe_model(R"({"model_type": "qwen3_moe", "num_hidden_layers": 2})", "config.json");
  Allocation singly = gpus(1);
  singly.rates.experts_per_call = 1;
  const auto spared = [&](Words flags) {
    flags.emplace_back("--global_batch_size=1");
    const Workload work = workload(8192, flags, model);
    return chosen(work, singly).time.compute - chosen(work, gpus(1)).time.compute;
  };
  EXPECT_NEAR(spared({}), 2 * 4 * 127 * 10e-6, 1e-9);  // in two layers, four products of all experts but one
  EXPECT_EQ(spared({"--torch_dtype=float32"}), 0);
  EXPECT_EQ(spared({"--fp8_format=e4m3"}), 0);
  EXPECT_EQ(spared({"--tuner_type=lora", "--target_parameters=down_proj"}), 0);
}

TEST(Choice, ZeroHoldsTheWholeGradientOfAHeadThatTrainsWithoutTheEmbedding) {
  const auto workspace = [](const char* table) {
    const Words flags{"--tuner_type=lora",    str("--modules_to_save=", table), "--zero_stage=2",
                      "--micro_batch_size=1", "--sequence_parallel_size=1",     "--gradient_checkpointing=false"};
    return chosen(workload(2048, flags), gpus(2)).memory.workspace;
  };
  EXPECT_DOUBLE_EQ(workspace("lm_head"), workspace("embed_tokens"));
}

TEST(Choice, ShortRowsTakePlainDataParallelism) {
  const LayoutChoice choice = choose_layout(workload(2048, {"--global_batch_size=64"}), gpus(8, 141e9));
  EXPECT_EQ(choice.taken().layout.describe(), "data 8, ZeRO 1");
  EXPECT_GT(choice.taken().layout.batch.micro, 1);
  EXPECT_THAT(choice.reason, HasSubstr("fastest that fits; the next"));
  EXPECT_EQ(choice.candidates.size(), 5);
  EXPECT_TRUE(std::ranges::is_sorted(choice.candidates, {}, [](const Candidate& one) { return one.time.total(); }));
}

TEST(Choice, LongRowsAreSplitUntilTheyFit) {
  for (const int ranks : {4, 7, 8, 12, 13, 20, 64, 127})
    EXPECT_TRUE(chosen(workload(1 << 17), gpus(ranks)).fits) << ranks;
  const LayoutChoice choice = choose_layout(workload(1 << 20), gpus(32));
  EXPECT_TRUE(choice.taken().fits);
  EXPECT_THAT(choice.reason, HasSubstr("data parallelism alone would not fit"));
}

TEST(Choice, FourRanksWithTwoRowsDoNotIdle) {
  for (const int64_t length : {64, 1024, 32768}) {
    for (const int64_t kv_heads : {1, 4}) {
      Workload work = workload(length, {"--global_batch_size=2"}, small_model(1, kv_heads));
      EXPECT_EQ(chosen(work, gpus(4)).layout.batch.idle_share, 0) << length;
      work.on_gpu = false;
      const Allocation cpus{.node_of_rank = fill_nodes(4, 4), .device_memory = 8e9, .rates = cpu_rates(1)};
      EXPECT_EQ(chosen(work, cpus).layout.batch.idle_share, 0) << length;
    }
  }
}

TEST(Choice, UnevenRowsAreSharedAndEvenOnesDealt) {
  Workload work = workload(16384, {"--global_batch_size=8"});
  EXPECT_EQ(chosen(work, gpus(8, 1e12)).layout.mesh.size(Axis::data), 8);
  work.rows = measure_rows(4000, [](int64_t row) { return full_rows(row % 9 == 0 ? 16384 : 1024).sample[0]; });
  EXPECT_LT(chosen(work, gpus(8, 1e12)).layout.mesh.size(Axis::data), 4);
}

TEST(Choice, ASlowNetworkCallsForAPipeline) {
  const Workload work = workload(4096, {"--global_batch_size=256"});
  Allocation allocation = gpus(16);
  EXPECT_EQ(chosen(work, allocation).layout.mesh.size(Axis::pipeline), 1);
  allocation.rates.between_nodes = 1e8;
  EXPECT_GT(chosen(work, allocation).layout.mesh.size(Axis::pipeline), 1);
}

// Which also shows that the search skips no better layout.
TEST(Choice, IsValidAndNoGivenLayoutIsFaster) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    uint64_t draws = 0;
    const auto pick = [&](const std::vector<int>& values) {
      return values[random_bits(seed, draws++) % values.size()];
    };
    const ModelSpec model = small_model(pick({1, 2, 5}), pick({1, 2, 4}));
    const Workload work = workload(pick({3, 500, 20000}), {str("--global_batch_size=", pick({1, 2, 7, 48}))}, model);
    Allocation allocation = gpus(0, pick({2400, 2500, 3000, 9000}) * 1e6);
    for (int node = 0, nodes = pick({1, 1, 2, 3}); node < nodes; ++node) {
      allocation.node_of_rank.insert(allocation.node_of_rank.end(), pick({1, 2, 3, 4, 4, 8}), node);
    }
    const Candidate best = chosen(work, allocation);
    const Mesh& mesh = best.layout.mesh;
    SCOPED_TRACE(str("seed ", seed, ": ", best.layout.describe()));
    ASSERT_EQ(mesh.ranks(), allocation.ranks());
    EXPECT_EQ(plan_mesh(with_layout(work.run, best.layout), model, mesh.ranks()).sizes, mesh.sizes);
    EXPECT_EQ(best.layout.batch.global, work.global_batch);
    EXPECT_EQ(best.fits, best.memory.total() <= kUsableShare * allocation.device_memory);
    for (int rank = 0; rank < mesh.ranks(); ++rank) {
      EXPECT_EQ(allocation.node_of_rank[rank],
                allocation.node_of_rank[mesh.leader(rank, {Axis::ulysses, Axis::tensor})]);
    }
    for (const Mesh& other : allowed_meshes(model, mesh.ranks(), allocation.neighbours())) {
      Workload given = work;
      given.run = with_layout(work.run, {.mesh = other, .batch = {.micro = 1}, .zero_stage = pick({1, 2, 3})});
      const Candidate rival = chosen(given, allocation);
      if (!rival.fits) continue;
      EXPECT_TRUE(best.fits);
      if (other.size(Axis::data) > work.global_batch) continue;
      EXPECT_LE(best.time.total(), 1.03 * rival.time.total()) << rival.layout.describe();
    }
  }
}

TEST(Choice, RanksThatAlternateBetweenNodesGetNoChattyAxis) {
  Allocation allocation = gpus(16);
  for (int rank = 0; rank < 16; ++rank) allocation.node_of_rank[rank] = rank % 2;
  for (const Candidate& one : choose_layout(workload(1 << 17, {"--global_batch_size=1"}), allocation).candidates) {
    EXPECT_EQ(one.layout.mesh.size(Axis::ulysses) * one.layout.mesh.size(Axis::tensor), 1);
  }
}

TEST(Choice, ThousandsOfRanksWorkPrimesToo) {
  for (const int ranks : {4093, 4096}) {
    const Candidate best = chosen(workload(1 << 17, {"--global_batch_size=512"}), gpus(ranks));
    EXPECT_TRUE(best.fits);
    EXPECT_EQ(best.layout.mesh.ranks(), ranks);
  }
}

TEST(Choice, GivenValuesAreObeyed) {
  EXPECT_EQ(chosen(workload(1 << 19, {"--tensor_model_parallel_size=1"}), gpus(8)).layout.mesh.describe(), "data 8");
  const Layout layout = chosen(workload(4096, {"--zero_stage=3", "--global_batch_size=2", "--micro_batch_size=1",
                                               "--offload_optimizer=true", "--gradient_checkpointing=true"}),
                               gpus(4, 1e12))
                            .layout;
  EXPECT_THAT(layout.describe(), testing::EndsWith("ZeRO 3, optimizer offloaded"));
  EXPECT_FALSE(layout.batch.joined);
  EXPECT_THAT(layout.stages[0].keep, testing::Each(Keep::attention));
  EXPECT_FALSE(chosen(workload(4096, {"--offload_optimizer=false"}), gpus(1)).fits);
}

TEST(Choice, OnlyABegunRunSetsImpossibleSizesAside) {
  Workload work = workload(8192, {"--sequence_parallel_size=2", "--zero_stage=3"});
  EXPECT_THAT(test::refusal([&] { chosen(work, gpus(3)); }), HasSubstr("does not divide 3 ranks"));
  work.run.has_begun = true;
  const LayoutChoice choice = choose_layout(work, gpus(3));
  EXPECT_EQ(choice.overruled, "sequence_parallel_size 2 does not divide 3 ranks");
  EXPECT_EQ(choice.taken().layout.zero_stage, 3);
  EXPECT_EQ(choose_layout(work, gpus(4)).overruled, "");
}

TEST(Memory, RecomputesOnlyAsMuchAsItMust) {
  const Words words{"--zero_stage=3", "--sequence_parallel_size=1", "--micro_batch_size=1", "--offload_optimizer=false",
                    "--offload_activations=false"};
  const auto count = [&](double memory, Keep keep) {
    return std::ranges::count(chosen(workload(16384, words), gpus(8, memory)).layout.stages[0].keep, keep);
  };
  EXPECT_EQ(count(200e9, Keep::everything), 32);
  EXPECT_EQ(count(1e9, Keep::input), 32);
  EXPECT_GT(count(60e9, Keep::everything), 0);
  EXPECT_GT(count(60e9, Keep::attention), 0);
  EXPECT_EQ(count(60e9, Keep::input), 0);
  EXPECT_THAT(chosen(workload(16384, {"--gradient_checkpointing=false"}), gpus(1, 1e9)).layout.stages[0].keep,
              testing::Each(Keep::everything));
}

TEST(Memory, OffloadingNeedsRoomInTheHost) {
  Allocation allocation = gpus(1);
  EXPECT_TRUE(chosen(workload(8192), allocation).layout.offload_optimizer);
  allocation.host_memory = 120e9;
  EXPECT_TRUE(chosen(workload(8192), allocation).fits);
  EXPECT_FALSE(chosen(workload(8192), allocation).layout.has_room_for_snapshot);
  EXPECT_FALSE(chosen(workload(8192, {"--save_in_background=true"}), allocation).fits);
  allocation.host_memory = 90e9;
  const LayoutChoice choice = choose_layout(workload(8192), allocation);
  EXPECT_THAT(describe_misfit(workload(8192), allocation, choice), HasSubstr("of a node's host memory"));
}

TEST(Memory, LongerValidationRowsMustFitToo) {
  Workload work = workload(2048, {"--global_batch_size=64"});
  const Candidate before = chosen(work, gpus(8));
  work.longest_validation_row = 1 << 20;
  const Candidate after = chosen(work, gpus(8));
  EXPECT_TRUE(after.fits);
  EXPECT_LT(after.layout.mesh.size(Axis::data), before.layout.mesh.size(Axis::data));
}

TEST(Memory, ARingPadsShortDocuments) {
  Workload work =
      workload(8192, {"--context_parallel_size=64", "--gradient_checkpointing=false", "--micro_batch_size=1"});
  const double whole = chosen(work, gpus(64)).memory.activations;
  work.rows.sample[0].squared_lengths = 8192 * 32;  // each is padded to 128 tokens
  EXPECT_NEAR(chosen(work, gpus(64)).memory.activations / whole, 4, 0.1);
}

TEST(Memory, ACeilingLowersTheChoiceAndNeverRefuses) {
  const Workload work = workload(32768);
  const double first = chosen(work, gpus(8)).memory.total();
  EXPECT_LE(chosen(work, gpus(8), {.device = 0.85 * first}).memory.total(), 0.85 * first);
  const Candidate leanest = chosen(work, gpus(8), {.device = 1});
  EXPECT_TRUE(leanest.fits);
  EXPECT_LT(leanest.memory.total(), 0.25 * first);
  EXPECT_EQ(chosen(work, gpus(8), {.host = 1}).memory.offloaded, 0);
}

TEST(Memory, OnlyRunningOutSetsABegunRunsKeysAside) {
  Workload work = workload(8192, {"--sequence_parallel_size=1", "--zero_stage=0"});
  const MemoryCeiling ceiling{.device = 40e9};
  EXPECT_EQ(chosen(work, gpus(8), ceiling).layout.zero_stage, 0);
  work.run.has_begun = true;
  EXPECT_EQ(chosen(work, gpus(8, 40e9)).layout.zero_stage, 0);
  const LayoutChoice choice = choose_layout(work, gpus(8), ceiling);
  EXPECT_LE(choice.taken().memory.total(), 40e9);
  EXPECT_NE(choice.overruled, "");
}

TEST(Misfit, NamesTheFewestRanksThatWouldDo) {
  const Workload work = workload(1 << 20);
  const int enough = smallest_allocation(work, gpus(1))->ranks();
  EXPECT_TRUE(chosen(work, gpus(enough)).fits);
  for (int ranks = 1; ranks < enough; ++ranks) EXPECT_FALSE(chosen(work, gpus(ranks)).fits) << ranks;
  EXPECT_THAT(describe_misfit(work, gpus(1), choose_layout(work, gpus(1))),
              testing::AllOf(HasSubstr("no layout fits on 1 GPU"), HasSubstr(str("would do is ", enough, " GPUs"))));
  EXPECT_EQ(smallest_allocation(work, gpus(6, 20e9, 3))->ranks() % 3, 0);  // whole nodes
  EXPECT_FALSE(smallest_allocation(workload(64, {}, small_model(1, 1)), gpus(1, 1e9)));
}

TEST(Misfit, OfAGivenLayoutNamesOneThatFits) {
  const Workload work = workload(1 << 20, {"--sequence_parallel_size=1"});
  EXPECT_THAT(describe_misfit(work, gpus(32), choose_layout(work, gpus(32))),
              testing::AllOf(HasSubstr("the given layout does not fit"), HasSubstr("left at auto")));
}

TEST(GpuModels, AreFoundByTheDevicesName) {
  EXPECT_EQ(find_gpu_model("NVIDIA A100-SXM4-40GB")->name, "a100");
  EXPECT_EQ(find_gpu_model("NVIDIA H200")->name, "h200");
  EXPECT_EQ(find_gpu_model("NVIDIA RTX A1000"), nullptr);
}

}  // namespace
}  // namespace longhaul

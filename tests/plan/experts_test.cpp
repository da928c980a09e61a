// The expert ranks in the mesh, in the estimates and in the choice of a layout.
#include <gmock/gmock.h>

#include <map>

#include "longhaul/base/text.hpp"
#include "longhaul/plan/choose.hpp"
#include "longhaul/plan/trained_share.hpp"

#include "plan/models.hpp"
#include "support/refusal.hpp"

namespace longhaul {
namespace {

using test::chosen;
using test::gpus;
using test::workload;
using testing::HasSubstr;

ModelSpec mixture(int64_t layers, int64_t experts = 128, int64_t each = 8) {
  return describe_model(str(R"({"model_type": "qwen3_moe", "vocab_size": 151936, "hidden_size": 2048, "head_dim": 128,
      "intermediate_size": 6144, "moe_intermediate_size": 768, "num_attention_heads": 32, "num_key_value_heads": 4,
      "num_hidden_layers": )",
                            layers, R"(, "num_experts": )", experts, R"(, "num_experts_per_tok": )", each, '}'),
                        "config.json");
}

constexpr double kExpertParameters = 3 * 2048 * 768;

TEST(ExpertRanks, AreNeighboursAmongTheDataAndSequenceRanks) {
  for (const Mesh& mesh : allowed_meshes(mixture(2, 12), 48, 8)) {
    SCOPED_TRACE(mesh.describe());
    std::map<int, std::vector<int>> traders, replicas;
    for (int rank = 0; rank < mesh.ranks(); ++rank) {
      traders[mesh.expert_leader(rank)].push_back(rank);
      replicas[mesh.replica_leader(rank)].push_back(rank);
      const auto first_shard = [&](int of) { return mesh.leader(of, {Axis::data, Axis::ring, Axis::ulysses}); };
      ASSERT_EQ(first_shard(mesh.expert_leader(rank)), first_shard(rank));
      ASSERT_EQ(first_shard(mesh.replica_leader(rank)), first_shard(rank));
      ASSERT_EQ(mesh.expert_index(mesh.replica_leader(rank)), mesh.expert_index(rank));
      ASSERT_EQ(mesh.expert_index(rank) + 1, std::ssize(traders[mesh.expert_leader(rank)]));
    }
    for (const auto& [leader, ranks] : traders) {
      ASSERT_EQ(ranks.back() - leader, (mesh.experts - 1) * mesh.size(Axis::tensor));
    }
    for (const auto& [leader, ranks] : replicas) ASSERT_EQ(std::ssize(ranks), mesh.expert_replicas());
  }
}

TEST(ExpertRanks, MustDivideTheExpertsAndTheRanks) {
  const auto refusal = [](const ModelSpec& model, int ranks, const std::vector<std::string>& flags) {
    return test::refusal([&] { plan_mesh(load_config(split_command_line(flags)), model, ranks); });
  };
  const std::string four = "--expert_model_parallel_size=4";
  EXPECT_THAT(refusal(test::eight_billion(), 4, {four}), HasSubstr("is 4, but the model has no experts"));
  EXPECT_THAT(refusal(mixture(2, 10), 4, {four}), HasSubstr("must divide the model's 10 experts"));
  EXPECT_THAT(refusal(mixture(2), 4, {four, "--tensor_model_parallel_size=2"}),
              HasSubstr("4 does not divide 2 data and sequence ranks"));
  EXPECT_EQ(chosen(workload(4096, {four, "--sequence_parallel_size=2"}, mixture(2)), gpus(8)).layout.mesh.describe(),
            "data 4 x Ulysses 2 with 4 expert ranks");
  EXPECT_EQ(chosen(workload(4096, {four}, mixture(2)), gpus(8)).layout.mesh.describe(), "data 8 with 4 expert ranks");
  EXPECT_EQ(chosen(workload(4096, {"--sequence_parallel_size=1"}, mixture(2)), gpus(8)).layout.mesh.experts, 1);
}

TEST(ExpertRanks, DivideWhatZeroLeavesWhole) {
  const auto memory = [](int experts, int zero) {
    const std::vector flags{str("--expert_model_parallel_size=", experts), str("--zero_stage=", zero),
                            str("--offload_optimizer=false")};
    return chosen(workload(4096, flags, mixture(2)), gpus(8)).memory;
  };
  const double spared = 2 * 128 * kExpertParameters * 3 / 4;
  EXPECT_DOUBLE_EQ(memory(1, 0).optimizer - memory(4, 0).optimizer, 12 * spared);
  EXPECT_DOUBLE_EQ(memory(1, 1).optimizer, memory(4, 1).optimizer);
  EXPECT_DOUBLE_EQ(memory(1, 1).gradients - memory(4, 1).gradients, 4 * spared);
  EXPECT_DOUBLE_EQ(memory(1, 2).weights - memory(4, 2).weights, 2 * spared);
  EXPECT_DOUBLE_EQ(memory(1, 3).weights, memory(4, 3).weights);
  EXPECT_LT(memory(8, 3).workspace, memory(1, 3).workspace);
}

TEST(ExpertRanks, AreChosenWhereTheyAreFaster) {
  const LayoutChoice choice = choose_layout(workload(8192, {"--global_batch_size=64"}, mixture(48)), gpus(32));
  EXPECT_TRUE(choice.taken().fits);
  EXPECT_GT(choice.taken().layout.mesh.experts, 1);
  EXPECT_THAT(choice.reason, HasSubstr("data parallelism alone would take"));

  // Every token's rows would cross a thin network, where a long step's gradients cross it once.
  Allocation apart = gpus(2, 1e12, 1);
  apart.rates.between_nodes = 1e9;
  EXPECT_EQ(chosen(workload(8192, {"--global_batch_size=4096"}, mixture(2, 8, 4)), apart).layout.mesh.experts, 1);
}

TEST(Utilisation, CountsOnlyTheExpertsThatATokenVisits) {
  const ModelSpec few = mixture(2, 16), many = mixture(2, 128);
  const double routers = 2 * (128 - 16) * 2048;
  EXPECT_EQ(active_parameters(many) - active_parameters(few), routers);
  const RowSize row{.tokens = 100, .targets = 100, .squared_lengths = 10000};
  for (const auto& [tuner, products] : {std::pair("--tuner_type=full", 3), std::pair("--tuner_type=lora", 2)}) {
    const auto flops = [&, flag = tuner](const ModelSpec& model) {
      return tuned_flops(model, trained_share(model, workload(100, {flag}, model).tuning()), row);
    };
    EXPECT_DOUBLE_EQ(flops(many) - flops(few), 2 * products * 100 * routers);
  }
}

}  // namespace
}  // namespace longhaul

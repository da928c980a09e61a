// Expert ranks change no training's result, whatever the routing and the rest of the layout.
#include <algorithm>
#include <cmath>

#include "longhaul/base/text.hpp"

#include "arch/tower_tuning.hpp"
#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

constexpr int64_t kExperts = 8;

ModelSpec with_experts(const std::string& family, const std::string& fields) {
  return describe_model(str(R"({"vocab_size": 101, "hidden_size": 16, "intermediate_size": 13, "pad_token_id": 3,
      "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 4, "rms_norm_eps": 0.1, "model_type": ")",
                            family, "\", ", fields, '}'),
                        "config.json");
}

RunConfig on_experts(int64_t ranks, RunConfig run) {
  run.expert_model_parallel_size = ranks;
  return run;
}

class ExpertLayouts : public Layouts {
 protected:
  ExpertLayouts() {
    model = with_experts("qwen3_moe", str(R"("num_hidden_layers": 3, "mlp_only_layers": [1], "num_experts_per_tok": 2,
        "moe_intermediate_size": 6, "norm_topk_prob": true, "num_experts": )",
                                          kExperts));
  }

  // A router's bias then outweighs all else, and sends every token to the last expert.
  void force_one_expert() {
    model = with_experts("gpt_oss", str(R"("num_hidden_layers": 2, "sliding_window": 9, "num_experts_per_tok": 1,
        "num_local_experts": )",
                                        kExperts));
    initial.read = [read = initial.read](const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
      read(part, slot, box, out);
      if (part.tensor.name.ends_with("router.bias") && box.row + box.rows == kExperts) out[box.rows - 1] = 100;
    };
  }

  // Two expert ranks of four have replicas, unless the feature takes those. Where it leaves four, they alternate.
  void check_with_every_feature(comm::Transport& transport, const RunConfig& base, int64_t turn = 0) {
    const Trial wanted = alone(base);
    for (const Feature& feature : kFeatures) {
      SCOPED_TRACE(feature.name);
      RunConfig run = base;
      feature.apply(run);
      const bool may_take_four = feature.key != "tensor" && feature.key != "pipeline" && feature.key != "zero";
      expect_as(wanted, on_experts(may_take_four && ++turn % 2 == 0 ? 4 : 2, run), 4, transport, device);
    }
  }

  std::unique_ptr<comm::Transport> nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
};

RunConfig balancing() {
  RunConfig run = trial_config();
  run.router_aux_loss_coef = 0.3;
  return run;
}

RunConfig lora_on_experts() {
  RunConfig run = lora_config();
  run.modules_to_save = {"k_norm"};
  run.target_parameters = {"mlp.experts.gate_up_proj", "mlp.experts.down_proj"};
  return run;
}

TEST_F(ExpertLayouts, WithEveryFeature) { check_with_every_feature(*mpi, balancing()); }

TEST_F(ExpertLayouts, WithEveryFeatureOverNccl) { check_with_every_feature(*nccl, balancing(), 1); }

TEST_F(ExpertLayouts, AllTokensOnOneExpertWithEveryFeature) {
  force_one_expert();
  check_with_every_feature(*mpi, trial_config());
}

TEST_F(ExpertLayouts, AllTokensOnOneExpertWithEveryFeatureOverNccl) {
  force_one_expert();
  check_with_every_feature(*nccl, trial_config(), 1);
}

TEST_F(ExpertLayouts, ForcingLeavesTheOtherExpertsWithoutAGradient) {
  force_one_expert();
  int checked = 0;
  for (const auto& [key, part] : alone(trial_config(), 1).state) {
    if (!key.first.ends_with("down_proj.weight") || key.second != checkpoint::Slot::second_moment) continue;
    const auto last = part.values.end() - std::ssize(part.values) / kExperts;
    EXPECT_EQ(*std::max_element(part.values.begin(), last), 0);
    EXPECT_GT(*std::max_element(last, part.values.end()), 0);
    ++checked;
  }
  EXPECT_EQ(checked, model.layers());
}

TEST_F(ExpertLayouts, LoraOnTheExpertsWithEveryFeature) { check_with_every_feature(*mpi, lora_on_experts()); }

TEST_F(ExpertLayouts, FrozenExpertsBesideTrainedAttentionAndTheReverse) {
  RunConfig lora = lora_config(), experts_alone = trial_config();
  lora.modules_to_save.clear();
  experts_alone.freeze_parameters = {"model.embed_tokens", "model.layers.0.self_attn", "model.layers.0.input_layernorm",
                                     "model.layers.0.post_attention_layernorm", "model.layers.0.mlp.gate."};
  for (const RunConfig& run : {lora, experts_alone}) {
    const Trial wanted = alone(run);
    for (const int64_t zero : {1, 3}) expect_as(wanted, on_experts(2, with(1, 1, 1, zero, run)), 4, *nccl, device);
  }
}

// With no replicas, the experts' state is whole on its rank in every ZeRO stage.
TEST_F(ExpertLayouts, RanksWithoutRowsServeTheirExperts) {
  RunConfig one_row = balancing();
  one_row.global_batch_size = 1;
  one_row.offload_optimizer = true;
  const Trial wanted = alone(one_row, 3);
  for (const int64_t zero : {0, 1, 2, 3}) {
    const int64_t stages = 1 + zero % 2;
    expect_as(wanted, on_experts(4 / stages, with(1, 1, stages, zero, one_row)), 4, *nccl, device);
  }
}

TEST_F(ExpertLayouts, ThreeRanksWithASharedExpertAndRecurrentLayers) {
  model = with_experts("qwen3_5_moe_text", R"("num_hidden_layers": 2, "full_attention_interval": 2, "head_dim": 8,
      "linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 4, "linear_value_head_dim": 4,
      "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 6, "shared_expert_intermediate_size": 7)");
  const Trial wanted = alone(balancing());
  expect_as(wanted, on_experts(3, with(1, 1, 1, 2, balancing())), 3, *nccl, device);
  expect_as(wanted, on_experts(3, with(3, 1, 1, 3, balancing())), 3, *mpi, device);
  // The tensor ranks cannot divide an expert rank's three experts evenly.
  expect_as(wanted, on_experts(2, with(1, 2, 1, 1, balancing())), 4, *nccl, device);
}

TEST_F(ExpertLayouts, BehindATowerThatTrains) {
  model = describe_model(R"({"model_type": "qwen3_vl_moe", "image_token_id": 1, "vision_start_token_id": 2,
      "vision_end_token_id": 3,
      "text_config": {"vocab_size": 101, "hidden_size": 16, "intermediate_size": 13, "num_hidden_layers": 2,
          "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 8, "num_experts": 4, "num_experts_per_tok": 2,
          "moe_intermediate_size": 6, "rope_parameters": {"rope_theta": 50, "mrope_section": [2, 1, 1]}},
      "vision_config": {"depth": 2, "hidden_size": 16, "intermediate_size": 13, "num_heads": 2, "patch_size": 2,
          "out_hidden_size": 16, "num_position_embeddings": 9, "deepstack_visual_indexes": [0]}})",
                         "config.json");
  RunConfig run = balancing();
  run.global_batch_size = 3;
  run.freeze_vit = run.freeze_aligner = false;
  apply_tower_keys(run, model);
  const Trial wanted = alone(run);
  ASSERT_TRUE(wanted.steps.front().has_pictures);
  expect_as(wanted, on_experts(4, with(1, 1, 1, 1, run)), 4, *nccl, device);
  expect_as(wanted, on_experts(2, with(2, 1, 1, 3, run)), 4, *mpi, device);
}

TEST_F(ExpertLayouts, EachTokenCountsOnceInTheLoads) {
  const std::vector<LayerLoad> wanted = alone(trial_config(), 1).steps.front().loads;
  ASSERT_EQ(wanted.size(), 2U);
  for (const RunConfig& run : {with(2, 2, 1), with(1, 1, 2)}) {
    EXPECT_TRUE(run_trial(on_experts(2, run), model, 1, world, device, *mpi).steps.front().loads == wanted);
  }
}

TEST_F(ExpertLayouts, OnTheCudaKernels) {
  const EmulatedGpu gpu;
  RunConfig run = balancing();
  run.global_batch_size = 2;
  run.offload_activations = run.gradient_checkpointing = true;
  const auto transport = test::open_fake_nccl_transport(test::mpi_cluster(), gpu);
  expect_as(alone(run, 1), on_experts(2, with(2, 1, 1, 3, run)), 4, *transport, gpu);
}

// Every token takes all experts, so that no rounding can change a choice.
TEST_F(ExpertLayouts, InBfloat16WithGroupedProductsAsInFloat32) {
  model = with_experts("qwen3_moe", R"("num_hidden_layers": 2, "head_dim": 8, "num_experts": 4,
      "num_experts_per_tok": 4, "moe_intermediate_size": 8)");
  const EmulatedGpu gpu;
  const auto transport = test::open_fake_nccl_transport(test::mpi_cluster(), gpu);
  RunConfig frozen = lora_config();
  frozen.modules_to_save.clear();
  for (RunConfig run : {balancing(), frozen}) {
    run.global_batch_size = 2;
    const StepResult wanted = alone(run, 1).steps.front();
    run.torch_dtype = "bfloat16";
    const StepResult got = run_trial(on_experts(2, run), model, 1, world, gpu, *transport).steps.front();
    EXPECT_NEAR(got.loss / wanted.loss, 1, 5e-3);
    EXPECT_NEAR(got.gradient_norm / wanted.gradient_norm, 1, 2e-2);
  }
}

// Scores that are not numbers still choose experts that exist, so the ranks stay in step and all see the fault.
TEST_F(ExpertLayouts, AStepThatIsNotFiniteEndsOnEveryRank) {
  initial.read = [read = initial.read](const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
    read(part, slot, box, out);
    if (part.tensor.name == "model.layers.0.mlp.gate.weight") std::fill_n(out, box.size(), NAN);
  };
  const Trial trial = run_trial(on_experts(4, balancing()), model, 1, world, device, *nccl, INT32_MAX, initial);
  EXPECT_FALSE(trial.steps.front().is_finite());
}

}  // namespace
}  // namespace longhaul::train

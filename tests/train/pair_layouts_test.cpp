// Pairs train alike on every layout, and a prompt that is computed once gives what two whole sequences give.
#include "longhaul/base/text.hpp"

#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

RunConfig under(const std::string& type, RunConfig run = trial_config()) {
  run.rlhf_type = type;
  run.beta = type == "simpo" ? 2 : 0.05;
  run.global_batch_size = 3;
  if (type == "dpo") run.rpo_alpha = 0.3;
  return run;
}

ModelSpec small_model(const std::string& fields) {
  return describe_model(str(R"({"vocab_size": 101, "hidden_size": 16, "intermediate_size": 13, "pad_token_id": 3,
      "num_hidden_layers": 2, "num_attention_heads": 4, "rms_norm_eps": 0.1, "model_type": )",
                            fields, '}'),
                        "config.json");
}

class PairLayouts : public Layouts {
 protected:
  // On one rank, and with no prompt shared. The reference has other weights than the model.
  Trial whole(RunConfig run, int steps = kSteps) {
    teacher.reset();
    if (run.rlhf_type == "dpo" || run.rlhf_type == "kto") teacher = FrozenSpec{.role = "reference", .model = model};
    run.share_prompts = false;
    return alone(run, steps);
  }

  static RunConfig on_ring(int64_t ring, RunConfig run) {
    run.context_parallel_size = ring;
    return run;
  }

  // Each feature in turn. Those that need no ranks take an axis that does.
  void check_features(const RunConfig& base, comm::Transport& transport) {
    const Trial wanted = whole(base);
    for (size_t index = 0; index < kFeatures.size(); ++index) {
      SCOPED_TRACE(kFeatures[index].name);
      RunConfig run = base;
      kFeatures[index].apply(run);
      if (kFeatures[index].ranks == 1) kFeatures[index % 5].apply(run);
      expect_as(wanted, run, 4, transport, device);
    }
  }

  std::unique_ptr<comm::Transport> nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
};

TEST_F(PairLayouts, DpoWithEveryFeature) { check_features(under("dpo"), *nccl); }

TEST_F(PairLayouts, DpoAcrossNodesAndOverlappedStages) {
  RunConfig run = under("dpo");
  const Trial wanted = whole(run);
  nodes = {0, 1, 1, 1};
  run.between_nodes = "once_a_step";
  run.pipeline_overlap = true;
  for (const RunConfig& layout : {with(1, 1, 1, 1, run), with(1, 1, 2, 3, run)}) {
    expect_as(wanted, layout, 4, *nccl, device);
  }
}

TEST_F(PairLayouts, KtoWithEveryFeature) {
  model = trial_model(R"({"num_key_value_heads": 4, "num_hidden_layers": 2})");
  RunConfig run = under("kto");
  run.ref_model = "a second model";  // the other tests' reference is the starting weights
  EXPECT_GT(whole(run, 1).steps[0].metrics.at("kl").value(), 1);
  check_features(run, *mpi);
}

TEST_F(PairLayouts, LoraWithDropoutAndAFrozenHead) {
  const RunConfig run = under("simpo", lora_config());
  const Trial wanted = whole(run);
  expect_as(wanted, on_ring(2, with(4, 1, 1, 3, run)), 4, *nccl, device);
  expect_as(wanted, with(1, 2, 2, 1, run), 4, *nccl, device);
  expect_as(wanted, on_ring(3, with(3, 1, 1, 1, run)), 3, *mpi, device);
}

TEST_F(PairLayouts, SharingSavesWorkAndChangesNoMetric) {
  const RunConfig run = under("orpo");
  const StepResult wanted = whole(run, 1).steps[0];
  for (const RunConfig& layout : {on_ring(2, with(2, 2, 1, 1, run)), with(1, 1, 2, 1, run)}) {
    const StepResult got = run_trial(layout, model, 1, world, device, *mpi).steps[0];
    EXPECT_LT(got.flops, 0.85 * wanted.flops);
    EXPECT_EQ(got.tokens, wanted.tokens);
    EXPECT_EQ(got.correct, wanted.correct);
    EXPECT_EQ(got.metrics.size(), 7);
    for (const auto& [name, mean] : wanted.metrics) {
      EXPECT_EQ(got.metrics.at(name).count, mean.count) << name;
      EXPECT_NEAR(got.metrics.at(name).value(), mean.value(), 1e-5) << name;
    }
  }
}

TEST_F(PairLayouts, EveryKindOfLayer) {
  for (const char* fields : {
           R"("gpt_oss", "num_key_value_heads": 4, "head_dim": 8, "sliding_window": 9, "num_local_experts": 2,
               "num_experts_per_tok": 2)",
           R"("deepseek_v3", "num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 8, "qk_nope_head_dim": 12,
               "qk_rope_head_dim": 4, "v_head_dim": 8)",
           R"("gemma4_text", "num_hidden_layers": 4, "num_key_value_heads": 4, "head_dim": 4, "global_head_dim": 8,
               "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
               "sliding_window": 9, "num_kv_shared_layers": 2, "final_logit_softcapping": 3,
               "hidden_size_per_layer_input": 6, "vocab_size_per_layer_input": 101)",
           R"("phi3", "num_key_value_heads": 4, "original_max_position_embeddings": 30,
               "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [3, 9]})",
           R"("qwen3_5_text", "full_attention_interval": 2, "num_key_value_heads": 4, "head_dim": 8,
               "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8,
               "linear_value_head_dim": 6)"}) {
    SCOPED_TRACE(fields);
    model = small_model(fields);
    const RunConfig run = under("cpo");
    const Trial wanted = whole(run, 1);
    expect_as(wanted, on_ring(2, with(4, 1, 1, 1, run)), 4, *mpi, device);
    expect_as(wanted, with(1, 2, 1, 3, run), 4, *mpi, device);
  }
}

TEST_F(PairLayouts, OnExpertRanksWithABalancingLoss) {
  model = small_model(R"("qwen3_moe", "num_key_value_heads": 4, "head_dim": 4, "num_experts": 4,
      "num_experts_per_tok": 2, "moe_intermediate_size": 6)");
  for (const char* type : {"dpo", "kto"}) {
    RunConfig run = under(type);
    run.router_aux_loss_coef = 0.3;
    const Trial wanted = whole(run, 1);
    run.expert_model_parallel_size = 2;
    expect_as(wanted, on_ring(2, with(2, 1, 1, 1, run)), 4, *nccl, device);
  }
}

// In bfloat16 the attention goes to the stand-ins of the CUDA operators, with their conventions.
TEST_F(PairLayouts, OnTheCudaKernels) {
  const EmulatedGpu gpu;
  const auto gpus = test::open_fake_nccl_transport(test::mpi_cluster(), gpu);
  model = trial_model(R"({"num_hidden_layers": 2})");
  RunConfig run = under("dpo");
  run.global_batch_size = 1;
  expect_as(whole(run, 1), with(1, 2, 1, 3, run), 4, *gpus, gpu);
  run = under("simpo", run);
  run.torch_dtype = "bfloat16";
  const Trial wanted = whole(run, 1);
  expect_as(wanted, with(2, 1, 2, 1, run), 4, *gpus, gpu, 0.1);
  expect_as(wanted, on_ring(2, with(4, 1, 1, 1, run)), 4, *gpus, gpu, 0.1);
}

}  // namespace
}  // namespace longhaul::train

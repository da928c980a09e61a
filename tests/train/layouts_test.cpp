// No layout, memory option or back end changes a training's result.
#include "train/layouts.hpp"

#include "longhaul/base/text.hpp"

namespace longhaul::train {
namespace {

TEST_F(Layouts, EveryPairOfFeaturesEqualsOneRank) { check_pairs(*mpi, kFeatures.size()); }

TEST_F(Layouts, EveryAxisWithEveryFeatureOverNccl) {
  check_pairs(*test::open_fake_nccl_transport(test::mpi_cluster(), device), 5);
}

TEST_F(Layouts, LoraWithDropoutOnEveryAxisWithEveryFeature) { check_pairs(*mpi, 5, lora_config()); }

TEST_F(Layouts, LoraWithCopiesOfOneKeyValueHeadOverNccl) {
  model = trial_model(R"({"num_key_value_heads": 1})");
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  const RunConfig run = lora_config();
  const Trial wanted = alone(run);
  for (const RunConfig& layout : {with(1, 4, 1, 1, run), with(1, 2, 1, 3, run), with(2, 1, 2, 0, run)})
    expect_as(wanted, layout, 4, *nccl, device);
}

// Gemma 4 has most of what Llama lacks: heads of two sizes, keys as values, shared keys, and inputs for each layer.
// Its many norms of a few values each would magnify rounding, but for the large epsilon.
ModelSpec gemma4(int sliding_kv_heads, int full_kv_heads) {
  return describe_model(str(R"({"model_type": "gemma4_text", "vocab_size": 101, "hidden_size": 24,
      "intermediate_size": 21, "num_hidden_layers": 5, "num_attention_heads": 8, "head_dim": 4, "global_head_dim": 8,
      "layer_types": ["full_attention", "sliding_attention", "full_attention", "sliding_attention", "full_attention"],
      "sliding_window": 9, "attention_k_eq_v": true, "num_kv_shared_layers": 2, "final_logit_softcapping": 3,
      "rms_norm_eps": 0.1,
      "hidden_size_per_layer_input": 6, "vocab_size_per_layer_input": 101, "num_key_value_heads": )",
                            sliding_kv_heads, R"(, "num_global_key_value_heads": )", full_kv_heads, "}"),
                        "config.json");
}

TEST_F(Layouts, Gemma4OnEveryAxisWithEveryFeature) {
  model = gemma4(8, 4);
  check_pairs(*mpi, 5);
}

TEST_F(Layouts, Gemma4WithUnequalCopiesOfItsKeyValueHeads) {
  model = gemma4(2, 1);
  RunConfig lora = lora_config();
  lora.modules_to_save.clear();
  for (const RunConfig& run : {trial_config(), lora}) {
    const Trial wanted = alone(run);
    for (const RunConfig& layout : {with(1, 4, 1, 1, run), with(2, 2, 1, 3, run), with(1, 2, 2, 0, run)}) {
      expect_as(wanted, layout, 4, *mpi, device);
    }
  }
}

// Two tensor ranks share out the recurrent key heads, and four hold copies of them.
ModelSpec qwen3_5() {
  return describe_model(R"({"model_type": "qwen3_5_text", "vocab_size": 101, "hidden_size": 24, "intermediate_size": 21,
      "num_hidden_layers": 3, "full_attention_interval": 2, "num_attention_heads": 4, "num_key_value_heads": 4,
      "head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8,
      "linear_value_head_dim": 6, "rms_norm_eps": 0.1})",
                        "config.json");
}

TEST_F(Layouts, Qwen35OnEveryAxisWithEveryFeature) {
  model = qwen3_5();
  check_pairs(*mpi, 5);
}

TEST_F(Layouts, Qwen35OverNcclAndOnTheCudaKernels) {
  model = qwen3_5();
  const EmulatedGpu gpu;
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), gpu);
  RunConfig lora = lora_config();
  lora.modules_to_save.clear();
  for (RunConfig run : {trial_config(), lora}) {
    run.global_batch_size = 1;
    const Trial wanted = alone(run, 1);
    expect_as(wanted, with(1, 4, 1, 1, run), 4, *nccl, device);
    run.offload_activations = true;
    expect_as(wanted, with(1, 2, 2, 1, run), 4, *nccl, gpu);
    run.context_parallel_size = 2;
    expect_as(wanted, with(4, 1, 1, 3, run), 4, *nccl, gpu);
  }
}

TEST_F(Layouts, AStageThatIsAllFrozenJoinsIn) {
  RunConfig run = trial_config();
  run.freeze_parameters = {"model.embed_tokens", "model.layers.0.", "model.layers.1.", "model.layers.2.",
                           "model.layers.3.self_attn.k_proj.w"};
  const Trial wanted = alone(run);
  run.offload_optimizer = true;
  for (const int64_t zero : {0, 1, 2, 3}) expect_as(wanted, with(1, 1, 2, zero, run), 4, *mpi, device);
}

TEST_F(Layouts, OddRankCountsAndOneKeyValueHead) {
  model = trial_model(R"({"num_key_value_heads": 1, "tie_word_embeddings": false})");
  RunConfig dft = trial_config();
  dft.enable_dft_loss = true;
  const Trial wanted = alone(dft);
  for (const RunConfig& run : {with(1, 1, 1, 3, dft), with(3, 1, 1, 2, dft), with(1, 1, 3, 1, dft)})
    expect_as(wanted, run, 3, *mpi, device);
  for (const RunConfig& run : {with(4, 1, 1, 3, dft), with(1, 4, 1, 1, dft), with(1, 2, 1, 3, dft),
                               with(2, 2, 1, 0, dft), with(1, 1, 4, 1, dft)}) {
    expect_as(wanted, run, 4, *mpi, device);
  }
}

TEST_F(Layouts, RanksWithoutRowsJoinIn) {
  RunConfig one_row = trial_config();
  one_row.global_batch_size = 1;
  const Trial wanted = alone(one_row, 3);
  for (const int64_t zero : {0, 1, 2, 3}) expect_as(wanted, with(1, 1, 1 + zero % 2, zero, one_row), 4, *mpi, device);
}

TEST_F(Layouts, RecomputingAndOffloadingChangeNoBit) {
  const Trial wanted = alone(trial_config());
  for (const Feature& feature : kFeatures) {
    if (feature.key != "keep" && feature.key != "activations" && feature.key != "optimizer") continue;
    RunConfig run = trial_config();
    feature.apply(run);
    expect_as(wanted, run, 1, *mpi, device, 0);
  }
}

TEST_F(Layouts, TheComparisonNoticesAWrongScale) {
  RunConfig other = trial_config();
  other.max_grad_norm = 0.99;
  EXPECT_GT(trial_error(alone(other), alone(trial_config()), world.split(world.rank(), 0)), 10 * kTolerance);
}

// In bfloat16 the attention goes to the stand-ins of the CUDA operators, with their conventions.
TEST_F(Layouts, TheCudaKernelsTrainAsTheCpusDo) {
  const EmulatedGpu gpu;
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), gpu);
  model = trial_model(R"({"num_hidden_layers": 2})");
  RunConfig run = trial_config();
  run.global_batch_size = 2;
  expect_as(alone(run, 1), with(1, 2, 1, 3, run), 4, *nccl, gpu);
  run.torch_dtype = "bfloat16";
  const Trial wanted = alone(run, 1);
  expect_as(wanted, with(4, 1, 1, 3, run), 4, *nccl, gpu, 0.1);
  expect_as(wanted, with(3, 1, 1, 1, run), 3, *nccl, gpu, 0.1);
}

// The CUDA kernels refuse a type or a layout that the CPU's take. Each rank tries some of the families.
TEST_F(Layouts, EveryFamilyTrainsOnTheCudaKernelsAsOnTheCpus) {
  struct Case {
    std::string fields, type = "bfloat16";
    double tolerance = 0.1;
  };
  const std::string gemma = R"("gemma4_text", "num_hidden_layers": 3, "head_dim": 8, "sliding_window": 9,
      "layer_types": ["sliding_attention", "full_attention", "full_attention"], "num_kv_shared_layers": 1,
      "attention_k_eq_v": true, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 101,
      "final_logit_softcapping": 3, "global_head_dim": )";
  const std::vector<Case> cases{
      {gemma + "264", "float32", 1e-3},
      {gemma + R"(264, "rms_norm_eps": 1)"},  // its norms and unscaled scores would otherwise magnify rounding
      {R"("gemma3_text", "head_dim": 8, "query_pre_attn_scalar": 12)"},
      {R"("olmo3")"},
      {R"("smollm3", "no_rope_layers": [0])"},
      {R"("phi3", "partial_rotary_factor": 0.5, "original_max_position_embeddings": 20,
          "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [3, 9]})"},
      {R"("ministral3", "head_dim": 8)"},
      {R"("granite", "embedding_multiplier": 2, "residual_multiplier": 0.5, "logits_scaling": 2)"}};
  const std::string sizes = R"("vocab_size": 101, "hidden_size": 16, "intermediate_size": 24, "pad_token_id": 3,
      "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1)";
  const EmulatedGpu gpu;
  const cluster::Communicator own = world.split(world.rank(), 0);
  for (size_t index = world.rank(); index < 2 * cases.size(); index += world.size()) {
    const auto& [fields, type, tolerance] = cases[index / 2];
    const bool has_adapters = index % 2 == 1;
    model = describe_model(str('{', sizes, R"(, "model_type": )", fields, '}'), "config.json");
    RunConfig run = has_adapters ? lora_config() : trial_config();
    run.modules_to_save.clear();
    run.torch_dtype = type;
    run.global_batch_size = 1;
    run.offload_activations = true;
    run.gradient_checkpointing = has_adapters;
    const Trial wanted = run_trial(run, model, 1, own, device, *mpi);
    EXPECT_LE(trial_error(run_trial(run, model, 1, own, gpu, *mpi), wanted, own), tolerance) << fields << has_adapters;
  }
}

// A full and a sliding layer, under Ulysses on two ranks within a ring of two.
TEST_F(Layouts, HeadsTooLargeForFlashAttentionTrainAsTheCpusDo) {
  const EmulatedGpu gpu;
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), gpu);
  model = trial_model(R"({"num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 512})");
  RunConfig run = trial_config();
  run.global_batch_size = 1;
  RunConfig layout = with(4, 1, 1, 1, run);
  layout.context_parallel_size = 2;
  expect_as(alone(run, 1), layout, 4, *nccl, gpu);
}

// As `selftest` runs them on GPUs, but within half of its tolerance.
TEST_F(Layouts, Bfloat16LayoutsDifferOnlyInRounding) {
  model = trial_model();
  RunConfig run = trial_config();
  run.torch_dtype = "bfloat16";
  const Trial wanted = alone(run);
  for (const RunConfig& layout :
       {with(1, 4, 1, 1, run), with(1, 2, 2, 1, run), with(2, 2, 1, 2, run), with(4, 1, 1, 3, run)}) {
    expect_as(wanted, layout, 4, *mpi, device, 0.075);
  }
}

TEST_F(Layouts, Bfloat16TracksFloat32Over200Steps) {
  if (world.rank() > 1) return void(world.split(1, 0));
  const cluster::Communicator pair = world.split(0, world.rank());
  model = trial_model(R"({"num_hidden_layers": 2, "num_key_value_heads": 4})");
  RunConfig run = trial_config();
  run.global_batch_size = 2;
  run.adam_epsilon = 1e-8;
  run.learning_rate = 1e-3;
  run.torch_dtype = world.rank() == 0 ? "float32" : "bfloat16";
  const Trial trial = run_trial(run, model, 200, pair.split(world.rank(), 0), device, *mpi, 20);
  std::vector<double> means(20);  // of each pass over the rows, in each type
  for (size_t step = 0; step < 200; ++step) means[world.rank() * 10 + step / 20] += trial.steps[step].loss / 20;
  pair.sum("comparing the types", means);
  EXPECT_LT(means[9], 0.6 * means[0]);
  for (int pass = 0; pass < 10; ++pass) EXPECT_NEAR(means[10 + pass], means[pass], 0.01 * means[0]) << pass;
}

}  // namespace
}  // namespace longhaul::train

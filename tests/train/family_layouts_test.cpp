// Sinks, latent attention and DeltaNet's grouped projections under every axis. The experts are not divided here.
#include "longhaul/base/text.hpp"

#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

// The large epsilon keeps norms of a few values from magnifying rounding.
ModelSpec family(const std::string& fields) {
  return describe_model(str(R"({"vocab_size": 101, "hidden_size": 24, "intermediate_size": 16, "num_hidden_layers": 2,
      "num_attention_heads": 4, "rms_norm_eps": 0.1, "model_type": )",
                            fields, '}'),
                        "config.json");
}

constexpr const char* kSinks = R"("gpt_oss", "num_key_value_heads": 4, "head_dim": 8, "sliding_window": 9,
    "num_local_experts": 2, "num_experts_per_tok": 2)";
constexpr const char* kLatent = R"("deepseek_v3", "attention_bias": true, "q_lora_rank": 16, "kv_lora_rank": 8,
    "qk_nope_head_dim": 12, "qk_rope_head_dim": 4, "v_head_dim": 8)";
constexpr const char* kGrouped = R"("qwen3_next", "num_experts": 0, "full_attention_interval": 2, "head_dim": 8,
    "num_key_value_heads": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8,
    "linear_value_head_dim": 6)";

RunConfig adapters_alone() {
  RunConfig run = lora_config();
  run.modules_to_save.clear();
  return run;
}

TEST_F(Layouts, SinksLatentsAndGroupedProjectionsOnEveryAxis) {
  for (const char* fields : {kSinks, kLatent, kGrouped}) {
    SCOPED_TRACE(fields);
    model = family(fields);
    RunConfig run = trial_config();
    run.global_batch_size = 2;
    const Trial wanted = alone(run, 1);
    expect_as(wanted, with(1, 4, 1, 1, run), 4, *mpi, device);
    run.offload_activations = run.gradient_checkpointing = true;
    expect_as(wanted, with(2, 1, 2, 2, run), 4, *mpi, device);
    run.context_parallel_size = 2;
    expect_as(wanted, with(4, 1, 1, 3, run), 4, *mpi, device);
    run = adapters_alone();
    run.global_batch_size = 2;
    run.device_memory = 1;  // it recomputes everything
    expect_as(alone(run, 1), with(2, 2, 1, 1, run), 4, *mpi, device);
  }
}

TEST_F(Layouts, SinksAndLatentsOnTheCudaKernels) {
  const EmulatedGpu gpu;
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), gpu);
  for (const char* fields : {kSinks, kLatent}) {
    SCOPED_TRACE(fields);
    model = family(fields);
    RunConfig run = trial_config();
    run.global_batch_size = 1;
    for (const auto& [type, tolerance] : {std::pair{"float32", kTolerance}, {"bfloat16", 0.1}}) {
      run.torch_dtype = type;
      RunConfig layout = with(4, 1, 1, 1, run);
      layout.context_parallel_size = 2;
      expect_as(alone(run, 1), layout, 4, *nccl, gpu, tolerance);
    }
  }
}

}  // namespace
}  // namespace longhaul::train

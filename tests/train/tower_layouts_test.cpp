// Rows with pictures under every axis. The second step has none, and in the others some rows have none.
#include "longhaul/base/text.hpp"

#include "arch/tower_tuning.hpp"
#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

constexpr int kStepsAroundOneWithout = 3;

class Towers : public Layouts {
 protected:
  // DeepStack adds to all three layers, so it crosses every cut of a pipeline.
  RunConfig take(RunConfig run, bool freeze_vit, bool freeze_aligner) {
    model = describe_model(R"({"model_type": "qwen3_vl", "image_token_id": 1, "vision_start_token_id": 2,
        "vision_end_token_id": 3, "tie_word_embeddings": true,
        "text_config": {"vocab_size": 101, "hidden_size": 24, "intermediate_size": 21, "num_hidden_layers": 3,
            "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 8,
            "rope_parameters": {"rope_theta": 50, "mrope_section": [2, 1, 1]}},
        "vision_config": {"depth": 3, "hidden_size": 16, "intermediate_size": 13, "num_heads": 2, "patch_size": 2,
            "out_hidden_size": 24, "num_position_embeddings": 9, "deepstack_visual_indexes": [2, 0, 1]}})",
                           "config.json");
    run.global_batch_size = 3;
    run.freeze_vit = freeze_vit;
    run.freeze_aligner = freeze_aligner;
    apply_tower_keys(run, model);
    return run;
  }

  static RunConfig on_ring(RunConfig run) {
    run.context_parallel_size = 2;
    return run;
  }

  static RunConfig lean(RunConfig run) {
    run.offload_activations = run.offload_optimizer = true;
    run.device_memory = 1;  // so that all is recomputed
    return run;
  }
};

TEST_F(Towers, OneThatTrainsOnEveryAxisAndBothTransports) {
  RunConfig run = take(trial_config(), false, false);
  run.vit_lr = 1e-3;
  const Trial wanted = alone(run, kStepsAroundOneWithout);
  ASSERT_TRUE(wanted.steps[0].has_pictures && !wanted.steps[1].has_pictures && wanted.steps[2].has_pictures);
  RunConfig around_attention = with(1, 2, 1, 2, run);
  around_attention.vit_gradient_checkpointing = true;
  around_attention.micro_batch_size = 2;
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  expect_as(wanted, with(1, 1, 1, 0, run), 4, *mpi, device);  // one rank has no row
  expect_as(wanted, lean(with(1, 1, 1, 3, run)), 4, *nccl, device);
  expect_as(wanted, around_attention, 4, *nccl, device);
  expect_as(wanted, on_ring(with(4, 1, 1, 3, run)), 4, *mpi, device);
  expect_as(wanted, on_ring(with(2, 2, 1, 1, run)), 4, *nccl, device);
  expect_as(wanted, lean(with(2, 1, 2, 2, run)), 4, *nccl, device);
  expect_as(wanted, with(1, 1, 3, 0, run), 3, *mpi, device);

  // The tower's weights must also pass from node to node in the step that skips it.
  nodes = {0, 1, 1, 1};
  run.between_nodes = "once_a_step";
  run.pipeline_overlap = true;
  expect_as(wanted, with(1, 1, 1, 1, run), 4, *mpi, device);
  expect_as(wanted, with(1, 1, 2, 3, run), 4, *nccl, device);
}

TEST_F(Towers, EachSideFrozenOrNot) {
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  for (const auto& [freeze_vit, freeze_aligner] : {std::pair{true, true}, {true, false}, {false, true}}) {
    SCOPED_TRACE(str("freeze_vit ", freeze_vit, ", freeze_aligner ", freeze_aligner));
    RunConfig run = take(trial_config(), freeze_vit, freeze_aligner);
    run.freeze_llm = !freeze_aligner;
    const Trial wanted = alone(run, 1);
    expect_as(wanted, lean(with(2, 1, 1, 3, run)), 4, *nccl, device);
    expect_as(wanted, with(1, 2, 2, 0, run), 4, *mpi, device);
  }
}

TEST_F(Towers, LoraWithDropoutAndOnTheCudaKernels) {
  RunConfig run = take(lora_config(), false, false);
  run.modules_to_save = {"merger.norm"};
  const Trial wanted = alone(run, 1);
  expect_as(wanted, on_ring(with(2, 2, 1, 3, run)), 4, *mpi, device);
  expect_as(wanted, with(2, 1, 1, 1, run), 2, *mpi, EmulatedGpu());
}

// In bfloat16 the attention goes to the stand-ins of the CUDA operators, with their conventions.
TEST_F(Towers, InBfloat16OnTheCudaKernels) {
  const EmulatedGpu gpu;
  RunConfig run = take(trial_config(), false, false);
  run.torch_dtype = "bfloat16";
  expect_as(alone(run, 1), with(2, 1, 2, 3, run), 4, *test::open_fake_nccl_transport(test::mpi_cluster(), gpu), gpu,
            0.1);
}

TEST_F(Towers, ATeacherSeesThePicturesThroughItsOwn) {
  RunConfig run = take(trial_config(), true, true);
  teacher = FrozenSpec{.role = "teacher", .model = model, .shared_tokens = model.vocab_size};
  run = take(run, false, false);
  run.rlhf_type = "gkd";
  run.beta = 0.5;
  expect_as(alone(run, 1), with(2, 1, 2, 3, run), 4, *mpi, device);
}

}  // namespace
}  // namespace longhaul::train

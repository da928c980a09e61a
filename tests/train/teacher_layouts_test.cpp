// A teacher of another shape, on the student's ranks, gives what both give on one rank.
#include "longhaul/base/text.hpp"

#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

RunConfig distilling(double beta, RunConfig run = trial_config()) {
  run.rlhf_type = "gkd";
  run.beta = beta;
  return run;
}

ModelSpec family(const std::string& fields) {
  return describe_model(str(R"({"hidden_size": 24, "intermediate_size": 21, "num_attention_heads": 4, "head_dim": 8,
      "rms_norm_eps": 0.1, )",
                            fields, '}'),
                        "config.json");
}

class TeacherLayouts : public Layouts {
 protected:
  TeacherLayouts() {
    model = trial_model(R"({"num_key_value_heads": 4, "tie_word_embeddings": false, "hidden_size": 16})");
  }

  void expect_all_alike(const RunConfig& run, const std::vector<RunConfig>& layouts, comm::Transport& transport) {
    const Trial wanted = alone(run);
    for (const RunConfig& layout : layouts) expect_as(wanted, layout, 4, transport, device);
  }

  std::unique_ptr<comm::Transport> nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
};

TEST_F(TeacherLayouts, EveryAxisOnBothTransports) {
  teacher = teacher_of(model, family(R"("model_type": "llama", "vocab_size": 96, "num_hidden_layers": 5,
      "num_key_value_heads": 2, "tie_word_embeddings": true)"));
  RunConfig run = distilling(0.5);
  run.sft_alpha = 0.3;
  RunConfig offloaded = with(1, 1, 2, 2, run);
  offloaded.offload_activations = offloaded.gradient_checkpointing = true;
  offloaded.micro_batch_size = 2;
  for (comm::Transport* transport : {mpi.get(), nccl.get()}) {
    expect_all_alike(run,
                     {with(1, 1, 1, 3, run), with(4, 1, 1, 0, run), with(1, 4, 1, 1, run), with(1, 1, 4, 1, run),
                      with(2, 1, 2, 3, run), with(1, 2, 2, 1, run), offloaded},
                     *transport);
  }
}

TEST_F(TeacherLayouts, LoraLearnsTheBestTokensOfGemma4) {
  teacher = teacher_of(model, family(R"("model_type": "gemma4_text", "vocab_size": 112, "num_hidden_layers": 5,
      "layer_types": ["full_attention", "sliding_attention", "full_attention", "sliding_attention", "full_attention"],
      "global_head_dim": 8, "sliding_window": 9, "num_kv_shared_layers": 2, "final_logit_softcapping": 3,
      "hidden_size_per_layer_input": 6, "vocab_size_per_layer_input": 112, "num_key_value_heads": 2)"));
  RunConfig run = distilling(0, lora_config());
  run.gkd_logits_topk = 5;
  expect_all_alike(run, {with(1, 2, 2, 1, run), with(2, 1, 2, 3, run), with(2, 2, 1, 3, run)}, *nccl);
}

TEST_F(TeacherLayouts, ARecurrentTeacher) {
  teacher = teacher_of(model, family(R"("model_type": "qwen3_5_text", "vocab_size": 101, "num_hidden_layers": 3,
      "full_attention_interval": 2, "num_key_value_heads": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
      "linear_key_head_dim": 8, "linear_value_head_dim": 6)"));
  const RunConfig run = distilling(1);
  expect_all_alike(run, {with(4, 1, 1, 3, run), with(1, 2, 2, 1, run)}, *nccl);
}

TEST_F(TeacherLayouts, ExpertRanksServeWhicheverModelHasExperts) {
  const ModelSpec dense = model, sparse = family(R"("model_type": "mixtral", "vocab_size": 101, "num_hidden_layers": 2,
      "num_key_value_heads": 4, "num_local_experts": 4, "num_experts_per_tok": 2)");
  for (const bool teacher_is_sparse : {true, false}) {
    model = teacher_is_sparse ? dense : sparse;
    teacher = teacher_of(model, teacher_is_sparse ? sparse : dense);
    const RunConfig run = distilling(0.5);
    RunConfig divided = run;
    divided.expert_model_parallel_size = 2;
    expect_all_alike(run, {with(1, 1, 1, 3, divided), with(1, 1, 2, 1, divided)}, *nccl);
  }
}

}  // namespace
}  // namespace longhaul::train

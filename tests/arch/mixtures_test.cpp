// The configs of the families with mixtures of experts.
#include <gmock/gmock.h>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/text.hpp"

#include "support/refusal.hpp"

namespace longhaul {
namespace {

using testing::HasSubstr;

ModelSpec model_of(const std::string& fields) { return describe_model(str('{', fields, '}'), "config.json"); }

// Each has the fields that its release adds to transformers' class, and the sizes that are not the class's defaults.
TEST(Mixtures, ThePublishedModelsHaveTheirPublishedSizes) {
  const std::vector<std::pair<std::string, double>> billions{
      {R"("model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128, "max_window_layers": 48, "qkv_bias": false,
          "use_qk_norm": true, "shared_expert_intermediate_size": 0, "sliding_window": null, "mlp_only_layers": [],
          "use_sliding_window": false, "router_aux_loss_coef": 0.001, "output_router_logits": false)",
       30.5},
      {R"("model_type": "qwen3_next", "full_attention_interval": 4, "use_sliding_window": false, "rope_scaling": null,
          "decoder_sparse_step": 1, "norm_topk_prob": true, "rope_theta": 1e7)",
       79.7},
      {R"("model_type": "qwen3_5_moe_text", "mtp_num_hidden_layers": 1, "mamba_ssm_dtype": "float32",
          "attn_output_gate": true, "mlp_only_layers": [], "router_aux_loss_coef": 0.001)",
       34.7},
      {R"("model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32, "experts_per_token": 4,
          "initial_context_length": 4096, "swiglu_limit": 7.0, "router_aux_loss_coef": 0.9, "pad_token_id": 199999,
          "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]},
          "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": false,
                           "original_max_position_embeddings": 4096})",
       20.9},
      {R"("model_type": "glm4_moe", "attention_bias": true, "head_dim": 128, "num_nextn_predict_layers": 1,
          "use_qk_norm": false, "n_shared_experts": 1, "norm_topk_prob": true, "rope_theta": 1000000)",
       106.9},
      {R"("model_type": "deepseek_v3", "auto_map": {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM"},
          "aux_loss_alpha": 0.001, "ep_size": 1, "moe_layer_freq": 1, "scoring_func": "sigmoid", "seq_aux": true,
          "topk_method": "noaux_tc", "num_nextn_predict_layers": 1, "num_key_value_heads": 128,
          "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
          "max_position_embeddings": 163840, "rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1.0,
              "mscale_all_dim": 1.0, "beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 4096})",
       671.0},
      {R"("model_type": "mixtral", "sliding_window": null, "router_aux_loss_coef": 0.02, "router_jitter_noise": 0.0)",
       46.7}};
  for (const auto& [fields, size] : billions) {
    EXPECT_NEAR(static_cast<double>(model_of(fields).parameters()) / 1e9, size, 0.05) << fields;
  }
}

TEST(Mixtures, WhatCannotBeComputedIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("mixtral", "num_experts_per_tok": 9)", "num_experts_per_tok is 9"},
      {R"("mixtral", "num_local_experts": 100000)", "the limit is 4096"},
      {R"("mixtral", "router_jitter_noise": 0.01)", "router_jitter_noise"},
      {R"("qwen3_moe", "mlp_only_layers": "none")", "mlp_only_layers"},
      {R"("qwen3_moe", "shared_expert_intermediate_size": 64)", "shared_expert_intermediate_size"},
      {R"("qwen3_5_moe_text", "norm_topk_prob": false)", "norm_topk_prob"},
      {R"("gpt_oss", "swiglu_limit": 10)", "swiglu_limit"},
      {R"("glm4_moe", "head_dim": 128, "n_group": 5)", "n_group is 5"},
      {R"("glm4_moe", "head_dim": 128, "n_group": 128)", "n_group is 128"},
      {R"("glm4_moe", "head_dim": 128, "n_group": 32)", "topk_group is 1"},
      {R"("glm4_moe", "head_dim": 128, "topk_group": 2)", "topk_group is 2"},
      {R"("deepseek_v3", "scoring_func": "softmax")", "scoring_func"},
      {R"("deepseek_v3", "moe_layer_freq": 2)", "moe_layer_freq"},
      {R"("deepseek_v3", "num_key_value_heads": 8)", "num_key_value_heads"},
      {R"("deepseek_v3", "qk_rope_head_dim": 7)", "qk_rope_head_dim"},
      {R"("deepseek_v3", "quantization_config": {"quant_method": "awq"})", "fp8 or mxfp4"},
      {R"("deepseek_v3", "quantization_config": {"quant_method": "fp8", "weight_block_size": [8]})",
       "weight_block_size"}};
  for (const auto& refused : cases) {
    EXPECT_THAT(test::refusal([&] { model_of(R"("model_type": )" + refused.first); }), HasSubstr(refused.second));
  }
}

}  // namespace
}  // namespace longhaul

#include "arch/families/experts.hpp"

namespace longhaul::families {
namespace {

void describe_glm4_moe(Builder& build) {
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = build.config.flag("attention_bias", false);
  shape.head_norms = build.config.flag("use_qk_norm", false);
  build.add_rope(RopeRules{.head_size = shape.head_size, .may_be_partial = true});
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    build.model.add_block(
        build.pre_norm_block(layer, build.attention(layer, shape), deepseek_feed_forward(build, layer)));
  }
  copy_prediction_layers(build);
}

}  // namespace

Family glm4_moe() {
  return {
      .type = "glm4_moe",
      .architecture = "Glm4MoeForCausalLM",
      .defaults = R"({"vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944, "num_hidden_layers": 46,
                          "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131072,
                          "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "moe_intermediate_size": 1408,
                          "num_experts_per_tok": 8, "n_routed_experts": 128, "routed_scaling_factor": 1, "n_group": 1,
                          "topk_group": 1, "first_k_dense_replace": 1})",
      .describe = describe_glm4_moe};
}

}  // namespace longhaul::families

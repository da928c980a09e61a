#include "arch/families/experts.hpp"

namespace longhaul::families {
namespace {

void add_layers(Builder& build, int64_t window, QwenExperts published, bool normalizes) {
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = build.config.flag("attention_bias", false);
  shape.head_norms = true;
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.window = window;
    const OpSpec mixture = has_qwen_experts(build, layer) ? OpSpec(qwen_experts(build, layer, published, normalizes))
                                                          : OpSpec(build.mlp(layer));
    build.model.add_block(build.pre_norm_block(layer, attention, mixture));
  }
}

// Unlike in dense Qwen3, a window is that of every layer.
void describe_qwen3_moe(Builder& build) {
  const Fields& config = build.config;
  const int64_t window = build.sliding_window();
  build.add_rope(RopeRules{.head_size = build.attention_shape().head_size});
  add_layers(build, config.flag("use_sliding_window", false) ? window : 0, QwenExperts::split,
             config.flag("norm_topk_prob", false));
}

void describe_beside_tower(Builder& build) {
  if (!build.config.flag("norm_topk_prob", true)) build.config.reject("norm_topk_prob", "only true is supported");
  build.add_rope(RopeRules{.head_size = build.attention_shape().head_size, .has_image_axes = true});
  add_layers(build, 0, QwenExperts::transposed, true);
}

}  // namespace

Family qwen3_moe() {
  return {.type = "qwen3_moe",
          .architecture = "Qwen3MoeForCausalLM",
          .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
                          "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768,
                          "sliding_window": 4096, "moe_intermediate_size": 768, "num_experts_per_tok": 8,
                          "num_experts": 128})",
          .describe = describe_qwen3_moe,
          .harmless = std::vector<std::string>{"max_window_layers", "use_qk_norm"}};
}

Family qwen3_vl_moe_text() {
  return {.type = "qwen3_vl_moe_text",
          .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
                          "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 128000,
                          "rope_theta": 500000, "moe_intermediate_size": 1408, "num_experts_per_tok": 4,
                          "num_experts": 60})",
          .describe = describe_beside_tower};
}

Family qwen3_vl_moe() {
  Family family = qwen3_vl();
  family.type = "qwen3_vl_moe";
  family.architecture = "Qwen3VLMoeForConditionalGeneration";
  family.towers->text_types = {"qwen3_vl_moe_text"};
  return family;
}

}  // namespace longhaul::families

#include <cmath>

#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

void describe_gemma3(Builder& build) {
  const Fields& config = build.config;
  ModelSpec& model = build.model;
  build.activation_field = "hidden_activation";
  model.embedding.scale = std::sqrt(model.hidden_size);
  model.embedding.rounds_scale = true;
  model.head.norm.weight_offset = 1;
  model.head.cap = config.positive("final_logit_softcapping", 0);

  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = config.flag("attention_bias", false);
  shape.head_norms = true;
  const size_t full = build.add_rope(shape.head_size, kFullLayers, config.positive("rope_theta"));
  const size_t sliding = build.add_rope(shape.head_size, kSlidingLayers, config.positive("rope_local_base_freq"));
  const int64_t period = config.whole("sliding_window_pattern", 1);
  const std::vector<int64_t> windows =
      build.windows(config.whole("sliding_window", 1), [&](int64_t layer) { return (layer + 1) % period != 0; });
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.window = windows[layer];
    attention.rope = attention.window > 0 ? sliding : full;
    attention.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar"));
    model.add_block(build.sandwich_block(layer, attention, build.mlp(layer)));
  }
}

}  // namespace

// Published configs leave out the sizes that are the defaults. transformers does not apply attn_logit_softcapping.
Family gemma3_text() {
  return {.type = "gemma3_text",
          .architecture = "Gemma3ForCausalLM",
          .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                          "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                          "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072,
                          "pad_token_id": 0, "tie_word_embeddings": true, "query_pre_attn_scalar": 256,
                          "sliding_window": 4096, "sliding_window_pattern": 6,
                          "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
          .describe = describe_gemma3,
          .has_ropes_by_layer = true,
          .sliding_theta_field = "rope_local_base_freq",
          .harmless = std::vector<std::string>{"attn_logit_softcapping", "hidden_act"}};
}

Family gemma3() {
  return {.type = "gemma3",
          .architecture = "Gemma3ForConditionalGeneration",
          .towers = Family::Towers{.text_types = {"gemma3_text"},
                                   .modules = {"vision_tower", "multi_modal_projector"},
                                   .unused_fields = {"final_logit_softcapping"}}};
}

}  // namespace longhaul::families

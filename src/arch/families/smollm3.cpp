#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

// Despite its name, no_rope_layers has a 1 for each layer that does have RoPE.
std::vector<int64_t> layers_with_rope(const Builder& build) {
  const int64_t interval = build.config.whole("no_rope_layer_interval", 1, 4);
  std::vector<int64_t> flags(build.layers);
  for (int64_t layer = 0; layer < build.layers; ++layer) flags[layer] = (layer + 1) % interval;
  if (build.config.has("no_rope_layers")) flags = build.config.wholes("no_rope_layers", 0);
  if (std::ssize(flags) < build.layers) build.config.reject("no_rope_layers", "it must list every layer");
  return flags;
}

void describe_smollm3(Builder& build) {
  const Fields& config = build.config;
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = config.flag("attention_bias", false);
  const size_t turning = build.add_rope(RopeRules{.head_size = shape.head_size}), still = build.add_rope(RopeSpec{});
  const std::vector<int64_t> has_rope = layers_with_rope(build);
  const int64_t window = build.sliding_window();
  const std::vector<int64_t> windows = build.windows(config.flag("use_sliding_window", false) ? window : 0,
                                                     [&](int64_t layer) { return has_rope[layer] == 0; });
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.rope = has_rope[layer] != 0 ? turning : still;
    attention.window = windows[layer];
    build.model.add_block(build.pre_norm_block(layer, attention, build.mlp(layer, config.flag("mlp_bias", false))));
  }
}

}  // namespace

Family smollm3() {
  return {.type = "smollm3",
          .architecture = "SmolLM3ForCausalLM",
          .defaults = R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6,
                          "pad_token_id": 128004, "tie_word_embeddings": true})",
          .describe = describe_smollm3,
          .harmless = std::vector<std::string>{"max_window_layers"}};
}

}  // namespace longhaul::families

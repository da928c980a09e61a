#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

void add_layers(Builder& build, const Builder::AttentionShape& shape) {
  const int64_t window = build.config.flag("use_sliding_window", false) ? build.sliding_window() : 0;
  const int64_t full_layers = build.config.whole("max_window_layers", 0, 28);
  build.add_rope(RopeRules{.head_size = shape.head_size});
  build.add_plain_layers(shape, build.windows(window, [&](int64_t layer) { return layer >= full_layers; }));
}

void describe_qwen2(Builder& build) {
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = true;
  add_layers(build, shape);
}

void describe_qwen3(Builder& build) {
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = build.config.flag("attention_bias", false);
  shape.head_norms = true;
  add_layers(build, shape);
}

}  // namespace

Family qwen2() {
  return {.type = "qwen2",
          .architecture = "Qwen2ForCausalLM",
          .defaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096})",
          .describe = describe_qwen2,
          .harmless = std::nullopt};
}

Family qwen3() {
  return {.type = "qwen3",
          .architecture = "Qwen3ForCausalLM",
          .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
                          "sliding_window": 4096})",
          .describe = describe_qwen3,
          .harmless = std::nullopt};
}

}  // namespace longhaul::families

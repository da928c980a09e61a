#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

void describe_qwen3_vl(Builder& build) {
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = build.config.flag("attention_bias", false);
  shape.head_norms = true;
  build.add_rope(RopeRules{.head_size = shape.head_size, .has_image_axes = true});
  build.add_plain_layers(shape, build.windows(0, [](int64_t) { return false; }));
}

}  // namespace

// Qwen3 without its windows.
Family qwen3_vl_text() {
  return {.type = "qwen3_vl_text",
          .defaults = R"({"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
                          "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
                          "head_dim": 128, "max_position_embeddings": 128000, "rope_theta": 500000})",
          .describe = describe_qwen3_vl,
          .harmless = std::nullopt};
}

Family qwen3_vl() {
  return {.type = "qwen3_vl",
          .architecture = "Qwen3VLForConditionalGeneration",
          .towers = Family::Towers{
              .text_types = {"qwen3_vl_text"}, .modules = {"visual"}, .describe = describe_qwen3_vl_tower}};
}

}  // namespace longhaul::families

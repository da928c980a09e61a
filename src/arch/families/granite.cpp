#include <mutex>

#include "longhaul/base/log.hpp"

#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

// Earlier releases are published with it. It is noise in training, and no part of what the model computes.
void pass_over_dropout(const Fields& config) {
  static std::once_flag told;
  if (!config.has("attention_dropout") || config.raw("attention_dropout") == 0) return;
  std::call_once(told, [] { log::info("note: the model's attention_dropout is not applied"); });
}

void describe(Builder& build) {
  const Fields& config = build.config;
  pass_over_dropout(config);
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = config.flag("attention_bias", false);
  build.add_rope(RopeRules{.head_size = shape.head_size});
  build.model.embedding.scale = config.positive("embedding_multiplier", 1);
  build.model.head.scale = 1 / config.positive("logits_scaling", 1);
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.scale = config.positive("attention_multiplier", 1);
    BlockSpec block = build.pre_norm_block(layer, attention, build.mlp(layer, config.flag("mlp_bias", false)));
    for (SublayerSpec& sublayer : block.sublayers) sublayer.scale = config.positive("residual_multiplier", 1);
    build.model.add_block(block);
  }
}

}  // namespace

Family granite() {
  return {.type = "granite",
          .architecture = "GraniteForCausalLM",
          .defaults = R"({"max_position_embeddings": 2048})",
          .describe = describe};
}

}  // namespace longhaul::families

#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

void describe_olmo3(Builder& build) {
  const Fields& config = build.config;
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = config.flag("attention_bias", false);
  const size_t full = build.add_rope(shape.head_size, kFullLayers, config.positive("rope_theta"));
  const size_t sliding = build.add_rope(shape.head_size, kSlidingLayers, config.positive("rope_theta"));
  const std::vector<int64_t> windows =
      build.windows(config.whole("sliding_window", 1), [](int64_t layer) { return (layer + 1) % 4 != 0; });
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.window = windows[layer];
    attention.rope = attention.window > 0 ? sliding : full;
    attention.q_norm = build.norm(build.name(layer, "self_attn.q_norm"), shape.heads * shape.head_size);
    attention.k_norm = build.norm(build.name(layer, "self_attn.k_norm"), shape.kv_heads * shape.head_size);
    attention.norms_span_heads = true;
    BlockSpec block = build.sandwich_block(layer, attention, build.mlp(layer));
    for (SublayerSpec& sublayer : block.sublayers) sublayer.before.reset();
    build.model.add_block(block);
  }
}

}  // namespace

Family olmo3() {
  return {.type = "olmo3",
          .architecture = "Olmo3ForCausalLM",
          .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "pad_token_id": 1,
                          "sliding_window": 4096, "rope_theta": 5e5})",
          .describe = describe_olmo3,
          .has_ropes_by_layer = true,
          .sliding_theta_field = "rope_theta"};
}

}  // namespace longhaul::families

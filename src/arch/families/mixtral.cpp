#include "arch/families/experts.hpp"

namespace longhaul::families {
namespace {

ExpertsSpec experts(Builder& build, int64_t layer) {
  ExpertsSpec spec = routed_experts(
      build, layer, {.count = "num_local_experts", .other_count = "num_experts", .width = "intermediate_size"});
  build.model.stored.arrangements.push_back(
      {split_experts(spec, build.name(layer, "block_sparse_moe.experts"), {"w1", "w3", "w2"}), fused_experts(spec)});
  allow_other_module(build, spec.router.logits, build.name(layer, "block_sparse_moe.gate"));
  return spec;
}

void describe_mixtral(Builder& build) {
  const Fields& config = build.config;
  if (config.has("router_jitter_noise") && config.raw("router_jitter_noise") != 0) {
    config.reject("router_jitter_noise", "only 0 is supported");
  }
  const Builder::AttentionShape shape = build.attention_shape();
  build.add_rope(RopeRules{.head_size = shape.head_size});
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.window = build.sliding_window();
    build.model.add_block(build.pre_norm_block(layer, attention, experts(build, layer)));
  }
}

}  // namespace

Family mixtral() {
  return {.type = "mixtral",
          .architecture = "MixtralForCausalLM",
          .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
                          "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
                          "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2})",
          .describe = describe_mixtral};
}

}  // namespace longhaul::families

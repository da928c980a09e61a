#include <mutex>

#include "longhaul/base/log.hpp"

#include "arch/families/experts.hpp"

namespace longhaul::families {
namespace {

// Earlier releases are published with it. It is noise in training, and no part of what the model computes.
void pass_over_dropout(const Fields& config) {
  static std::once_flag told;
  if (!config.has("attention_dropout") || config.raw("attention_dropout") == 0) return;
  std::call_once(told, [] { log::info("note: the model's attention_dropout is not applied"); });
}

void add_layers(Builder& build, const std::function<OpSpec(int64_t layer)>& feed_forward) {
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
    BlockSpec block = build.pre_norm_block(layer, attention, feed_forward(layer));
    for (SublayerSpec& sublayer : block.sublayers) sublayer.scale = config.positive("residual_multiplier", 1);
    build.model.add_block(block);
  }
}

ExpertsSpec granite_experts(Builder& build, int64_t layer) {
  ExpertsSpec spec = routed_experts(build, layer,
                                    {.experts = "block_sparse_moe.experts",
                                     .router = "block_sparse_moe.router",
                                     .count = "num_local_experts",
                                     .width = "intermediate_size"});
  Arrangements published = fused_experts(spec);
  published.at(spec.gate_up().weight().name).names = {build.name(layer, "block_sparse_moe.input_linear.weight")};
  published.at(spec.down().weight().name).names = {build.name(layer, "block_sparse_moe.output_linear.weight")};
  build.model.stored.arrangements.push_back({published, fused_experts(spec)});
  allow_other_module(build, spec.router.logits, spec.router.logits.module + ".layer");
  return spec;
}

void describe_granite(Builder& build) {
  add_layers(build, [&](int64_t layer) { return build.mlp(layer, build.config.flag("mlp_bias", false)); });
}

void describe_mixture(Builder& build) {
  add_layers(build, [&](int64_t layer) { return granite_experts(build, layer); });
}

}  // namespace

Family granite() {
  return {.type = "granite",
          .architecture = "GraniteForCausalLM",
          .defaults = R"({"max_position_embeddings": 2048})",
          .describe = describe_granite};
}

Family granitemoe() {
  return {.type = "granitemoe",
          .architecture = "GraniteMoeForCausalLM",
          .defaults = R"({"max_position_embeddings": 2048, "num_local_experts": 8, "num_experts_per_tok": 2})",
          .describe = describe_mixture};
}

}  // namespace longhaul::families

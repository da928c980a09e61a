#include "arch/families/experts.hpp"

namespace longhaul::families {
namespace {

ExpertsSpec gpt_oss_experts(Builder& build, int64_t layer) {
  ExpertsSpec spec = routed_experts(build, layer,
                                    {.router = "mlp.router",
                                     .count = "num_local_experts",
                                     .other_count = "num_experts",
                                     .width = "intermediate_size"});
  spec.activation = Activation::clamped;
  spec.bias = spec.is_transposed = spec.router.logits.bias = true;
  build.model.stored.arrangements.push_back({fused_experts(spec, true)});
  return spec;
}

void describe_gpt_oss(Builder& build) {
  const Fields& config = build.config;
  // transformers ignores the field, and other programs obey it.
  if (config.positive("swiglu_limit", 7) != 7) config.reject("swiglu_limit", "only 7 is supported");
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = config.flag("attention_bias", true);
  build.add_rope(RopeRules{.head_size = shape.head_size});
  const std::vector<int64_t> windows =
      build.windows(build.sliding_window(), [](int64_t layer) { return layer % 2 == 0; });
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.window = windows[layer];
    attention.sinks = build.name(layer, "self_attn.sinks");
    build.model.add_block(build.pre_norm_block(layer, attention, gpt_oss_experts(build, layer)));
  }
}

}  // namespace

Family gpt_oss() {
  return {.type = "gpt_oss",
          .architecture = "GptOssForCausalLM",
          .defaults = R"({"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
                          "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
                          "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_local_experts": 128,
                          "num_experts_per_tok": 4, "rope_theta": 150000, "rope_parameters": {"rope_type": "yarn",
                              "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})",
          .describe = describe_gpt_oss,
          .harmless = std::vector<std::string>{"experts_per_token", "initial_context_length"}};
}

}  // namespace longhaul::families

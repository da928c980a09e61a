#include <cmath>

#include "longhaul/base/text.hpp"

#include "arch/families/experts.hpp"

namespace longhaul::families {
namespace {

constexpr double kLatentEpsilon = 1e-6;  // whatever rms_norm_eps says

// transformers ignores these fields, and the model's own code obeys them.
void check_routing(const Fields& config) {
  if (config.word("scoring_func", "sigmoid") != "sigmoid") config.reject("scoring_func", "only sigmoid is supported");
  if (config.word("topk_method", "noaux_tc") != "noaux_tc") config.reject("topk_method", "only noaux_tc is supported");
  if (config.whole("moe_layer_freq", 1, 1) != 1) config.reject("moe_layer_freq", "only 1 is supported");
}

// With YaRN's correction for all channels, where the RoPE's amplitude is that of the turned ones.
double score_scale(const Fields& config, int64_t key_size) {
  const Json section = rope_section(config);
  const Fields rope(section, config.where());
  const bool is_corrected =
      rope.has("mscale_all_dim") && rope.raw("mscale_all_dim") != 0 && rope.positive("factor") > 1;
  const double gain = is_corrected ? 1 + 0.1 * rope.positive("mscale_all_dim") * std::log(rope.positive("factor")) : 1;
  return gain * gain / std::sqrt(key_size);
}

LatentAttentionSpec head_sizes(const Builder& build) {
  const Fields& config = build.config;
  LatentAttentionSpec spec{.heads = config.whole("num_attention_heads", 1),
                           .plain_size = config.whole("qk_nope_head_dim", 1),
                           .turned_size = config.whole("qk_rope_head_dim", 2),
                           .value_size = config.whole("v_head_dim", 1),
                           .turns_neighbours = config.flag("rope_interleave", true)};
  if (config.whole("num_key_value_heads", 1, spec.heads) != spec.heads) {
    config.reject("num_key_value_heads", str("it must be num_attention_heads, ", spec.heads));
  }
  if (config.whole("head_dim", 2, spec.turned_size) != spec.turned_size) {
    config.reject("head_dim", str("it must be qk_rope_head_dim, ", spec.turned_size));
  }
  const auto check = [&](const char* field, int64_t size) {
    build.check({.heads = spec.heads, .kv_heads = spec.heads, .head_size = size}, "num_key_value_heads", field);
  };
  check("qk_rope_head_dim", spec.turned_size);
  check("qk_nope_head_dim", spec.plain_size + spec.turned_size);
  check("v_head_dim", spec.padded_size());
  return spec;
}

LatentAttentionSpec attention(const Builder& build, int64_t layer, LatentAttentionSpec spec) {
  const Fields& config = build.config;
  const int64_t hidden = build.model.hidden_size;
  const bool bias = config.flag("attention_bias", false);
  const auto name = [&](const char* own) { return build.name(layer, str("self_attn.", own)); };
  const auto latent = [&](const char* projection, const char* norm, int64_t size, int64_t beside) {
    return LatentAttentionSpec::Latent{
        .projection = {.module = name(projection), .outputs = size + beside, .inputs = hidden, .bias = bias},
        .norm = {.module = name(norm), .size = size, .epsilon = kLatentEpsilon}};
  };
  const int64_t query_rank = config.whole("q_lora_rank", 1, 0), key_rank = config.whole("kv_lora_rank", 1);
  if (query_rank > 0) spec.query_latent = latent("q_a_proj", "q_a_layernorm", query_rank, 0);
  spec.queries = {.module = name(query_rank > 0 ? "q_b_proj" : "q_proj"),
                  .outputs = spec.heads * (spec.plain_size + spec.turned_size),
                  .inputs = query_rank > 0 ? query_rank : hidden};
  spec.key_latent = latent("kv_a_proj_with_mqa", "kv_a_layernorm", key_rank, spec.turned_size);
  spec.keys_and_values = {
      .module = name("kv_b_proj"), .outputs = spec.heads * (spec.plain_size + spec.value_size), .inputs = key_rank};
  spec.output = {.module = name("o_proj"), .outputs = hidden, .inputs = spec.heads * spec.value_size, .bias = bias};
  return spec;
}

void describe_deepseek_v3(Builder& build) {
  check_routing(build.config);
  LatentAttentionSpec sizes = head_sizes(build);
  build.add_rope(RopeRules{.head_size = sizes.turned_size});
  sizes.scale = score_scale(build.config, sizes.plain_size + sizes.turned_size);
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    build.model.add_block(
        build.pre_norm_block(layer, attention(build, layer, sizes), deepseek_feed_forward(build, layer)));
  }
  copy_prediction_layers(build);
}

}  // namespace

// It is published with code of its own, which computes the same as transformers' class.
Family deepseek_v3() {
  return {
      .type = "deepseek_v3",
      .architecture = "DeepseekV3ForCausalLM",
      .defaults = R"({"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
                          "num_attention_heads": 128, "max_position_embeddings": 4096, "q_lora_rank": 1536,
                          "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
                          "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "n_routed_experts": 256,
                          "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "first_k_dense_replace": 3})",
      .describe = describe_deepseek_v3,
      .harmless = std::vector<std::string>{"auto_map", "aux_loss_alpha", "ep_size", "qk_head_dim", "seq_aux"}};
}

}  // namespace longhaul::families

#include "arch/families/qwen3_5.hpp"

#include <utility>

#include "longhaul/base/text.hpp"

namespace longhaul::families {
namespace {

constexpr const char* kLinearLayers = "linear_attention";
constexpr int64_t kLargestSize = 4096;  // of a count of heads, a head, or a filter

int64_t bounded(const Fields& config, const char* field) {
  const int64_t size = config.whole(field, 1);
  if (size > kLargestSize) config.reject(field, str("the limit is ", kLargestSize));
  return size;
}

// transformers ignores the last two fields, and vLLM obeys them.
void check_gates(const Builder& build) {
  const Fields& config = build.config;
  if (build.activation() != Activation::silu) config.reject("hidden_act", "only silu is supported");
  if (!config.flag("attn_output_gate", true)) config.reject("attn_output_gate", "only true is supported");
  if (const std::string gate = config.word("output_gate_type", "silu"); gate != "silu" && gate != "swish") {
    config.reject("output_gate_type", "only silu and swish are supported");
  }
}

bool is_full(const Builder& build, int64_t layer) {
  const Fields& config = build.config;
  if (!config.has("layer_types")) return (layer + 1) % config.whole("full_attention_interval", 1, 4) == 0;
  const Json& types = config.raw("layer_types");
  if (!types.is_array() || std::ssize(types) != build.layers) config.reject("layer_types", "it must list every layer");
  if (types[layer] != kFullLayers && types[layer] != kLinearLayers) {
    config.reject("layer_types", str("only ", kFullLayers, " and ", kLinearLayers, " are supported"));
  }
  return types[layer] == kFullLayers;
}

AttentionSpec gated_attention(const Builder& build, int64_t layer, const Builder::AttentionShape& shape) {
  AttentionSpec spec = build.attention(layer, shape);
  spec.is_gated = true;
  spec.inputs.front().outputs *= 2;
  return spec;
}

DeltaNetSpec delta_net(const Builder& build, int64_t layer, Hybrid kind) {
  const Fields& config = build.config;
  DeltaNetSpec spec{.key_heads = bounded(config, "linear_num_key_heads"),
                    .value_heads = bounded(config, "linear_num_value_heads"),
                    .key_size = bounded(config, "linear_key_head_dim"),
                    .value_size = bounded(config, "linear_value_head_dim")};
  if (spec.value_heads % spec.key_heads != 0) {
    config.reject("linear_num_key_heads", str("it must divide linear_num_value_heads, ", spec.value_heads));
  }
  const int64_t hidden = build.model.hidden_size, values = spec.value_heads * spec.value_size;
  const int64_t channels = 2 * spec.key_heads * spec.key_size + values;
  const auto name = [&](const char* own) { return build.name(layer, str("linear_attn.", own)); };
  const auto input = [&](const char* own, int64_t outputs) {
    return LinearSpec{.module = name(own), .outputs = outputs, .inputs = hidden};
  };
  spec.inputs = {input("in_proj_qkv", channels), input("in_proj_z", values), input("in_proj_b", spec.value_heads),
                 input("in_proj_a", spec.value_heads)};
  spec.is_grouped_by_key_head = kind == Hybrid::qwen3_next;
  if (spec.is_grouped_by_key_head)
    spec.inputs = {input("in_proj_qkvz", channels + values), input("in_proj_ba", 2 * spec.value_heads)};
  spec.output = {.module = name("out_proj"), .outputs = hidden, .inputs = values};
  spec.convolution = {
      .module = name("conv1d"), .channels = channels, .taps = bounded(config, "linear_conv_kernel_dim")};
  spec.log_rate = name("A_log");
  spec.step_bias = name("dt_bias");
  spec.norm = build.norm(name("norm"), spec.value_size);
  spec.norm.weight_offset = 0;
  return spec;
}

void describe_qwen3_5(Builder& build) {
  describe_qwen3_5_files(build);
  add_hybrid_layers(build, Hybrid::qwen3_5, [&](int64_t layer) { return build.mlp(layer); });
}

}  // namespace

// Either form of config occurs with either form of names. transformers drops the heads that predict further tokens.
void describe_qwen3_5_files(Builder& build) {
  StoredForm& stored = build.model.stored;
  stored.copied = {"mtp.", "model.mtp.", "model.visual."};
  const std::string other_root = root_name(build.name("") == root_name(false));
  for (const char* module : {"embed_tokens.", "layers.", "norm."}) {
    stored.spellings.push_back({.loaded = build.name(module), .stored = other_root + module});
  }
}

void add_hybrid_layers(Builder& build, Hybrid kind, const std::function<OpSpec(int64_t layer)>& feed_forward) {
  build.model.head.norm.weight_offset = 1;
  check_gates(build);
  Builder::AttentionShape shape = build.attention_shape();
  shape.heads = bounded(build.config, "num_attention_heads");
  shape.input_bias = shape.output_bias = build.config.flag("attention_bias", false);
  shape.head_norms = true;
  build.add_rope(
      RopeRules{.head_size = shape.head_size, .may_be_partial = true, .has_image_axes = kind == Hybrid::qwen3_5});
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    const DeltaNetSpec recurrent = delta_net(build, layer, kind);
    OpSpec mixer = is_full(build, layer) ? OpSpec(gated_attention(build, layer, shape)) : OpSpec(recurrent);
    build.model.add_block(build.pre_norm_block(layer, std::move(mixer), feed_forward(layer)));
  }
}

// The state is float32 whatever mamba_ssm_dtype says.
Family qwen3_5_text() {
  return {
      .type = "qwen3_5_text",
      .architecture = "Qwen3_5ForCausalLM",
      .defaults = R"({"vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
                          "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256,
                          "max_position_embeddings": 32768, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
                          "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
                          "linear_num_value_heads": 32})",
      .describe = describe_qwen3_5,
      .harmless = std::vector<std::string>{"full_attention_interval", "language_model_only", "mamba_ssm_dtype",
                                           "mlp_only_layers", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"}};
}

Family qwen3_5() {
  return {.type = "qwen3_5",
          .architecture = "Qwen3_5ForConditionalGeneration",
          .towers = Family::Towers{.text_types = {"qwen3_5_text"},
                                   .modules = {"visual"},
                                   .may_be_left_out = true,
                                   .describe = describe_qwen3_5_tower}};
}

}  // namespace longhaul::families

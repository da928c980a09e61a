#include <algorithm>
#include <cmath>
#include <utility>

#include "longhaul/base/text.hpp"

#include "arch/families/experts.hpp"

namespace longhaul::families {
namespace {

using Shape = Builder::AttentionShape;

// Newer configs give the sizes of the full layers' heads under per_layer_config, for each of those layers.
Shape full_shape(const Builder& build, Shape shape, const std::vector<int64_t>& windows, bool keys_as_values) {
  const Fields& config = build.config;
  const int64_t head_size = config.whole("global_head_dim", 2, 512);
  const int64_t kv_heads = config.whole("num_global_key_value_heads", 1, shape.kv_heads);
  if (!config.has("per_layer_config")) {
    shape.head_size = head_size;
    if (keys_as_values) shape.kv_heads = kv_heads;
    build.check(shape, "num_global_key_value_heads", "global_head_dim");
    return shape;
  }
  const Json& given = config.raw("per_layer_config");
  if (given.empty()) return shape;
  Json wanted = Json::object();
  for (size_t layer = 0; layer < windows.size(); ++layer) {
    const std::string number = std::to_string(layer);
    if (windows[layer] > 0) continue;
    wanted[std::string(std::to_string(windows.size() - 1).size() - number.size(), '0') + number] = given.front();
  }
  if (nlohmann::json(given) != nlohmann::json(wanted) || !given.front().is_object()) {
    config.reject("per_layer_config", "it must give all full_attention layers the same sizes, and no others any");
  }
  const Fields own(given.front(), config.where() + ", per_layer_config");
  own.allow_only({"head_dim", "num_key_value_heads"});
  shape.head_size = own.whole("head_dim", 2, shape.head_size);
  shape.kv_heads = own.whole("num_key_value_heads", 1, shape.kv_heads);
  build.check(shape, "per_layer_config", "per_layer_config");
  return shape;
}

// The layers from `first` on take the keys and values of the last layer of their type before it.
void share_keys(Builder& build, std::vector<AttentionSpec>& layers, int64_t first) {
  for (int64_t layer = first; layer < build.layers; ++layer) {
    AttentionSpec& borrower = layers[layer];
    int64_t lender = first - 1;
    while (lender >= 0 && layers[lender].window != borrower.window) --lender;
    if (lender < 0) build.config.reject("num_kv_shared_layers", str("no earlier layer has keys for layer ", layer));
    layers[lender].shared_keys = borrower.shared_keys = lender;
    borrower.keys = AttentionSpec::Keys::borrowed;
    borrower.inputs.resize(1);
    borrower.k_norm.reset();
    borrower.value_epsilon.reset();
    for (const char* unused : {"self_attn.k_proj.", "self_attn.v_proj.", "self_attn.k_norm.", "self_attn.v_norm."}) {
      build.model.stored.copied.push_back(build.name(layer, unused));
    }
  }
}

std::vector<AttentionSpec> attention_layers(Builder& build) {
  const Fields& config = build.config;
  const bool keys_as_values = config.flag("attention_k_eq_v", false);
  std::vector<int64_t> windows =
      build.windows(config.whole("sliding_window", 1), [](int64_t layer) { return (layer + 1) % 6 != 0; });
  windows.back() = 0;
  Shape sliding = build.attention_shape();
  sliding.input_bias = sliding.output_bias = config.flag("attention_bias", false);
  sliding.head_norms = true;
  const Shape full = full_shape(build, sliding, windows, keys_as_values);
  const size_t full_rope = build.add_rope(full.head_size, kFullLayers, 1e6);
  const size_t sliding_rope = build.add_rope(sliding.head_size, kSlidingLayers, 1e4);

  std::vector<AttentionSpec> layers;
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    const bool slides = windows[layer] > 0;
    AttentionSpec& attention = layers.emplace_back(build.attention(layer, slides ? sliding : full));
    attention.window = windows[layer];
    attention.rope = slides ? sliding_rope : full_rope;
    attention.scale = 1;
    attention.value_epsilon = build.model.head.norm.epsilon;
    if (slides || !keys_as_values) continue;
    attention.keys = AttentionSpec::Keys::also_values;
    attention.inputs.pop_back();
  }
  return layers;
}

void add_layer_inputs(Builder& build, int64_t size) {
  ModelSpec& model = build.model;
  const int64_t rows = build.config.whole("vocab_size_per_layer_input", 0), all = build.layers * size;
  if (size == 0) return;
  if (rows < model.vocab_size) build.config.reject("vocab_size_per_layer_input", "it must not be below vocab_size");
  EmbeddingSpec embedding = model.embedding;
  embedding.table = {.module = build.name("embed_tokens_per_layer"), .rows = rows, .columns = all};
  embedding.scale = std::sqrt(size);
  model.layer_inputs = {
      .embedding = embedding,
      .projection = {.module = build.name("per_layer_model_projection"), .outputs = all, .inputs = model.hidden_size},
      .norm = build.norm(build.name("per_layer_projection_norm"), size)};
}

SublayerSpec layer_input_gate(const Builder& build, int64_t layer, int64_t size) {
  const int64_t hidden = build.model.hidden_size;
  const LayerInputGateSpec gate{
      .gate = {.module = build.name(layer, "per_layer_input_gate"), .outputs = size, .inputs = hidden},
      .output = {.module = build.name(layer, "per_layer_projection"), .outputs = hidden, .inputs = size},
      .activation = build.activation(),
      .layer = layer};
  return {.op = gate, .after = build.norm(build.name(layer, "post_per_layer_input_norm"))};
}

// The experts run beside the block's MLP, each of the two with a norm after it, and the usual norm takes their sum.
void add_experts(Builder& build, int64_t layer, BlockSpec& block) {
  const auto norm = [&](const char* module) { return build.norm(build.name(layer, module)); };
  ExpertsSpec spec = routed_experts(
      build, layer,
      {.experts = "experts", .router = "router.proj", .other_count = "num_experts", .chosen = "top_k_experts"});
  spec.norm = norm("pre_feedforward_layernorm_2");
  spec.router.is_linear_module = true;
  spec.router.input_scale = build.name(layer, "router.scale");
  spec.router.epsilon = build.model.head.norm.epsilon;
  spec.router.expert_scales = build.name(layer, "router.per_expert_scale");
  build.model.stored.arrangements.push_back({fused_experts(spec)});
  const auto joined = std::exchange(block.sublayers.back().after, norm("post_feedforward_layernorm_1"));
  block.sublayers.push_back({.op = spec, .after = norm("post_feedforward_layernorm_2"), .joined = joined});
}

void describe_gemma4(Builder& build) {
  const Fields& config = build.config;
  ModelSpec& model = build.model;
  if (config.word("use_bidirectional_attention", "vision") != "vision") {
    config.reject("use_bidirectional_attention", "text must attend causally");
  }
  build.activation_field = "hidden_activation";
  model.embedding.scale = std::sqrt(model.hidden_size);
  model.embedding.rounds_scale = true;
  model.head.cap = config.positive("final_logit_softcapping", 0);
  const int64_t input_size = config.whole("hidden_size_per_layer_input", 0);
  add_layer_inputs(build, input_size);

  std::vector<AttentionSpec> attention = attention_layers(build);
  const int64_t first_borrower = std::max<int64_t>(0, build.layers - config.whole("num_kv_shared_layers", 0, 0));
  share_keys(build, attention, first_borrower);
  const bool widens = config.flag("use_double_wide_mlp", false);
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    BlockSpec block = build.sandwich_block(layer, attention[layer],
                                           build.mlp(layer, false, widens && layer >= first_borrower ? 2 : 1));
    if (config.flag("enable_moe_block", false)) add_experts(build, layer, block);
    if (input_size > 0) block.sublayers.push_back(layer_input_gate(build, layer, input_size));
    block.output_scale = build.name(layer, "layer_scalar");
    model.add_block(block);
  }
}

}  // namespace

Family gemma4_text() {
  return {.type = "gemma4_text",
          .architecture = "Gemma4ForCausalLM",
          .defaults = R"({"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216,
                          "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                          "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072,
                          "pad_token_id": 0, "tie_word_embeddings": true, "sliding_window": 512,
                          "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
                          "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention":
                              {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})",
          .describe = describe_gemma4,
          .has_ropes_by_layer = true,
          .harmless = std::vector<std::string>{"num_experts", "top_k_experts", "moe_intermediate_size",
                                               "expert_intermediate_size"}};
}

Family gemma4() {
  return {.type = "gemma4",
          .architecture = "Gemma4ForConditionalGeneration",
          .towers = Family::Towers{.text_types = {"gemma4_text"},
                                   .modules = {"vision_tower", "embed_vision", "audio_tower", "embed_audio"}}};
}

}  // namespace longhaul::families

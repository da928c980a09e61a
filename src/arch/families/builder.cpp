#include <utility>

#include "longhaul/base/text.hpp"

#include "arch/families/family.hpp"

namespace longhaul {

std::string usual_embedding_name() { return "embed_tokens"; }

bool StoredForm::is_derived(const std::string& name) { return name.ends_with("rotary_emb.inv_freq"); }

}  // namespace longhaul

namespace longhaul::families {
namespace {

constexpr int64_t kMostLayers = 4096, kLargestHead = 4096;

int64_t padding_token(const Fields& config, int64_t vocab_size) {
  if (!config.has("pad_token_id")) return -1;
  const int64_t pad = config.whole("pad_token_id", -vocab_size);
  if (pad >= vocab_size) config.reject("pad_token_id", str("vocab_size is ", vocab_size));
  return pad < 0 ? pad + vocab_size : pad;
}

}  // namespace

std::string root_name(bool has_towers) { return has_towers ? "model.language_model." : "model."; }

void add_towers(const Family::Towers& towers, StoredForm& stored) {
  stored.has_tower = true;
  stored.spellings.insert(stored.spellings.end(),
                          {{.loaded = towers.text_root, .stored = "language_model.model."},
                           {.loaded = towers.text_root, .stored = "model.language_model.model."},
                           {.loaded = "lm_head.", .stored = "language_model.lm_head."}});
  for (const std::string& module : towers.modules) {
    stored.copied.insert(stored.copied.end(), {module + '.', str("model.", module, '.')});
  }
}

Builder::Builder(const Fields& fields, std::string root) : config(fields), root_(std::move(root)) {
  model.vocab_size = config.whole("vocab_size", 1);
  model.hidden_size = config.whole("hidden_size", 1);
  model.max_positions = config.whole("max_position_embeddings", 1);
  model.initializer_range = config.positive("initializer_range", 0.02);
  model.tied_embeddings = config.flag("tie_word_embeddings", false);
  model.embedding = {.table = {name(usual_embedding_name()), model.vocab_size, model.hidden_size},
                     .padding_token = padding_token(config, model.vocab_size)};
  model.head = {
      .norm = {.module = name("norm"), .size = model.hidden_size, .epsilon = config.positive("rms_norm_eps", 1e-6)},
      .table = {"lm_head", model.vocab_size, model.hidden_size}};
  model.stored.layers = name("layers.");
  layers = config.whole("num_hidden_layers", 1);
  if (layers > kMostLayers) config.reject("num_hidden_layers", str("the limit is ", kMostLayers));
}

std::string Builder::name(int64_t layer, const std::string& module) const {
  return str(model.stored.layers, layer, '.', module);
}

NormSpec Builder::norm(const std::string& module, std::optional<int64_t> size) const {
  NormSpec spec = model.head.norm;
  spec.module = module;
  spec.size = size.value_or(model.hidden_size);
  return spec;
}

Builder::AttentionShape Builder::attention_shape() const {
  const int64_t heads = config.whole("num_attention_heads", 1);
  const AttentionShape shape{.heads = heads,
                             .kv_heads = config.whole("num_key_value_heads", 1, heads),
                             .head_size = config.whole("head_dim", 2, model.hidden_size / heads)};
  check(shape, "num_key_value_heads", "head_dim");
  return shape;
}

void Builder::check(const AttentionShape& shape, const char* kv_heads_field, const char* head_size_field) const {
  if (shape.heads % shape.kv_heads != 0) {
    config.reject(kv_heads_field, str("it must divide num_attention_heads, ", shape.heads));
  }
  const int64_t size = shape.head_size;
  if (size % 2 != 0 || size < 2 || size > kLargestHead) {
    config.reject(head_size_field, str("a head's size must be even, from 2 to ", kLargestHead, ", not ", size));
  }
}

AttentionSpec Builder::attention(int64_t layer, const AttentionShape& shape) const {
  const auto module = [&](const char* own) { return name(layer, str("self_attn.", own)); };
  const auto input = [&](const char* own, int64_t heads) {
    return LinearSpec{.module = module(own),
                      .outputs = heads * shape.head_size,
                      .inputs = model.hidden_size,
                      .bias = shape.input_bias};
  };
  AttentionSpec spec{
      .heads = shape.heads,
      .kv_heads = shape.kv_heads,
      .head_size = shape.head_size,
      .inputs = {input("q_proj", shape.heads), input("k_proj", shape.kv_heads), input("v_proj", shape.kv_heads)},
      .output = {.module = module("o_proj"),
                 .outputs = model.hidden_size,
                 .inputs = shape.heads * shape.head_size,
                 .bias = shape.output_bias}};
  if (shape.head_norms) {
    spec.q_norm = norm(module("q_norm"), shape.head_size);
    spec.k_norm = norm(module("k_norm"), shape.head_size);
  }
  return spec;
}

MlpSpec Builder::mlp(int64_t layer, bool bias, int64_t widening) const {
  return mlp(name(layer, "mlp"), widening * config.whole("intermediate_size", 1), bias);
}

MlpSpec Builder::mlp(const std::string& module, int64_t width, bool bias) const {
  const int64_t hidden = model.hidden_size;
  const auto linear = [&](const char* own, int64_t outputs, int64_t inputs) {
    return LinearSpec{.module = str(module, '.', own), .outputs = outputs, .inputs = inputs, .bias = bias};
  };
  return {.inputs = {linear("gate_proj", width, hidden), linear("up_proj", width, hidden)},
          .output = linear("down_proj", hidden, width),
          .activation = activation()};
}

Activation Builder::activation() const {
  const std::string word = config.word(activation_field, "silu");
  if (word == "silu" || word == "swish") return Activation::silu;
  if (word == "gelu_pytorch_tanh" || word == "gelu_new") return Activation::gelu;
  config.reject(activation_field, "only silu and gelu_pytorch_tanh are supported");
}

BlockSpec Builder::pre_norm_block(int64_t layer, OpSpec mixer, OpSpec mlp) const {
  return {.sublayers = {{.before = norm(name(layer, "input_layernorm")), .op = std::move(mixer)},
                        {.before = norm(name(layer, "post_attention_layernorm")), .op = std::move(mlp)}}};
}

BlockSpec Builder::sandwich_block(int64_t layer, AttentionSpec attention, MlpSpec mlp) const {
  return {.sublayers = {{.before = norm(name(layer, "input_layernorm")),
                         .op = std::move(attention),
                         .after = norm(name(layer, "post_attention_layernorm"))},
                        {.before = norm(name(layer, "pre_feedforward_layernorm")),
                         .op = std::move(mlp),
                         .after = norm(name(layer, "post_feedforward_layernorm"))}}};
}

std::vector<int64_t> Builder::windows(int64_t window, const std::function<bool(int64_t layer)>& slides) const {
  std::vector<int64_t> result(layers);
  if (!config.has("layer_types")) {
    for (int64_t layer = 0; layer < layers; ++layer) result[layer] = slides(layer) ? window : 0;
    return result;
  }
  const Json& types = config.raw("layer_types");
  if (!types.is_array() || std::ssize(types) != layers) config.reject("layer_types", "it must list every layer");
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool sliding = types[layer] == kSlidingLayers;
    if (sliding ? window == 0 : types[layer] != kFullLayers) {
      config.reject("layer_types", "only full_attention is supported, and sliding_attention with a sliding window");
    }
    result[layer] = sliding ? window : 0;
  }
  return result;
}

int64_t Builder::sliding_window() const { return config.whole("sliding_window", 1, 0); }

size_t Builder::add_rope(RopeSpec rope) {
  model.ropes.push_back(std::move(rope));
  return model.ropes.size() - 1;
}

size_t Builder::add_rope(RopeRules rules) {
  rules.max_positions = model.max_positions;
  RopeSpec rope = read_rope(config, rope_section(config), rules);
  model.max_positions = position_limit(config, model.max_positions);
  return add_rope(std::move(rope));
}

size_t Builder::add_rope(int64_t head_size, const std::string& layer_type, double default_theta) {
  return add_rope(read_rope(config, rope_section(config, layer_type, default_theta),
                            {.head_size = head_size, .max_positions = model.max_positions}));
}

void Builder::add_plain_layers(const AttentionShape& shape, const std::vector<int64_t>& windows, bool mlp_bias) {
  for (int64_t layer = 0; layer < layers; ++layer) {
    AttentionSpec own = attention(layer, shape);
    own.window = windows[layer];
    model.add_block(pre_norm_block(layer, std::move(own), mlp(layer, mlp_bias)));
  }
}

}  // namespace longhaul::families

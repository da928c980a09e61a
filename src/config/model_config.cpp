#include "longhaul/config/model_config.hpp"

#include <algorithm>

#include "longhaul/base/error.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/config/tuning.hpp"

#include "config/fields.hpp"
#include "config/rope_config.hpp"

namespace longhaul {
namespace {

constexpr int64_t kMostLayers = 4096, kLargestHead = 4096;

// What transformers assumes of a family where config.json is silent. 0: derived from the other sizes.
struct Family {
  std::string name, architecture;
  int64_t kv_heads, head_size, max_positions;
};

const Family& family_of(const Fields& config) {
  static const std::vector<Family> families{{"llama", "LlamaForCausalLM", 0, 0, 2048},
                                            {"qwen2", "Qwen2ForCausalLM", 32, 0, 32768},
                                            {"qwen3", "Qwen3ForCausalLM", 32, 128, 32768},
                                            {"mistral", "MistralForCausalLM", 8, 0, 131072}};
  const auto family = std::ranges::find(families, config.word("model_type"), &Family::name);
  if (family == families.end()) config.reject("model_type", "only llama, qwen2, qwen3 and mistral are supported");
  if (config.has("architectures") && config.raw("architectures") != Json::array({family->architecture})) {
    config.reject("architectures", str("only ", family->architecture, " is supported"));
  }
  return *family;
}

// Fields with which these families' relatives and fine-tunes change the mathematics.
void refuse_foreign_features(const Fields& config) {
  const auto require = [&](const char* name, const Json& neutral) {
    if (!config.has(name) || config.raw(name) == neutral) return;
    config.reject(name, neutral.is_null() ? "that is not supported" : str("only ", neutral.dump(), " is supported"));
  };
  if (config.word("hidden_act", "silu") != "swish") require("hidden_act", "silu");
  for (const char* name : {"attention_dropout", "num_experts", "num_local_experts", "n_routed_experts"})
    require(name, 0);
  for (const char* name : {"embedding_multiplier", "residual_multiplier", "logits_scaling", "logit_scale"}) {
    require(name, 1);
  }
  for (const char* name : {"rope_interleaved", "alibi", "use_qk_norm", "use_bidirectional_attention"}) {
    require(name, false);
  }
  require("is_causal", true);
  for (const char* name :
       {"quantization_config", "attn_logit_softcapping", "final_logit_softcapping", "attention_multiplier",
        "query_pre_attn_scalar", "clip_qkv", "no_rope_layers", "attention_chunk_size", "dual_chunk_attention_config"}) {
    require(name, nullptr);
  }
  if (config.has("auto_map") && config.raw("auto_map").contains("AutoModelForCausalLM")) {
    config.reject("auto_map", "a model's own Python code cannot be run; remove it if the model is a plain one");
  }
}

std::vector<int64_t> read_windows(const Fields& config, const ModelConfig& model) {
  const bool by_layer = model.family.starts_with("qwen");
  const bool used = model.family == "mistral" || (by_layer && config.flag("use_sliding_window", false));
  const int64_t window = used && !config.is_null("sliding_window") ? config.whole("sliding_window", 1, 4096) : 0;
  std::vector<int64_t> windows(model.layers, window);
  if (by_layer) std::fill_n(windows.begin(), std::min(model.layers, config.whole("max_window_layers", 0, 28)), 0);
  if (!config.has("layer_types")) return windows;

  const Json& types = config.raw("layer_types");
  if (!types.is_array() || std::ssize(types) != model.layers) config.reject("layer_types", "it must list every layer");
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    const bool sliding = types[layer] == "sliding_attention";
    if (sliding ? window == 0 : types[layer] != "full_attention") {
      config.reject("layer_types", "only full_attention is supported, and sliding_attention with a sliding window");
    }
    windows[layer] = sliding ? window : 0;
  }
  return windows;
}

void read_sizes(const Fields& config, const Family& family, ModelConfig& model) {
  model.vocab_size = config.whole("vocab_size", 1);
  model.hidden_size = config.whole("hidden_size", 1);
  model.intermediate_size = config.whole("intermediate_size", 1);
  model.layers = config.whole("num_hidden_layers", 1);
  model.heads = config.whole("num_attention_heads", 1);
  const bool one_each = family.kv_heads == 0 || config.is_null("num_key_value_heads");
  model.kv_heads = config.whole("num_key_value_heads", 1, one_each ? model.heads : family.kv_heads);
  model.head_size =
      config.whole("head_dim", 2, family.head_size != 0 ? family.head_size : model.hidden_size / model.heads);
  model.max_positions = config.whole("max_position_embeddings", 1, family.max_positions);
  if (model.layers > kMostLayers) config.reject("num_hidden_layers", str("the limit is ", kMostLayers));
  if (model.heads % model.kv_heads != 0) {
    config.reject("num_key_value_heads", str("it must divide num_attention_heads, ", model.heads));
  }
  if (model.head_size % 2 != 0 || model.head_size < 2 || model.head_size > kLargestHead) {
    config.reject("head_dim", str("a head's size must be even, from 2 to ", kLargestHead, ", not ", model.head_size));
  }
}

}  // namespace

ModelConfig load_model_config(const std::filesystem::path& directory, const RunConfig& run) {
  const std::string file = directory / "config.json";
  Json json = read_json_object(file);
  const Fields config(json, file);
  const Family& family = family_of(config);
  refuse_foreign_features(config);
  if (!run.rope_scaling.empty()) {
    override_rope(json, file, run, config.whole("max_position_embeddings", 1, family.max_positions));
  }

  ModelConfig model;
  model.family = family.name;
  read_sizes(config, family, model);
  model.tied_embeddings = config.flag("tie_word_embeddings", false) && !tuning_of(run).unties_embeddings();
  model.output_bias = (family.name == "llama" || family.name == "qwen3") && config.flag("attention_bias", false);
  model.qkv_bias = model.output_bias || family.name == "qwen2";
  model.mlp_bias = family.name == "llama" && config.flag("mlp_bias", false);
  model.qk_norm = family.name == "qwen3";
  model.norm_epsilon = config.positive("rms_norm_eps", 1e-6);
  model.windows = read_windows(config, model);
  const Fields rope_source(json, run.rope_scaling.empty() ? file : file + " with the key rope_scaling");
  model.rope = read_rope(rope_source, model.head_size, model.max_positions);
  model.max_positions = position_limit(rope_source, model.max_positions);
  if (config.has("pad_token_id")) {
    const int64_t pad = config.whole("pad_token_id", -model.vocab_size);
    if (pad >= model.vocab_size) config.reject("pad_token_id", str("vocab_size is ", model.vocab_size));
    model.padding_token = pad < 0 ? pad + model.vocab_size : pad;
  }
  model.initializer_range = config.positive("initializer_range", 0.02);
  model.dtype = config.word("dtype", config.word("torch_dtype", "float32"));
  model.json = json.dump(2);
  return model;
}

int64_t ModelConfig::layer_parameters() const {
  const int64_t qkv = (heads + 2 * kv_heads) * head_size;
  return hidden_size * (qkv + heads * head_size + 3 * intermediate_size + 2) + (qkv_bias ? qkv : 0) +
         (output_bias ? hidden_size : 0) + (mlp_bias ? 2 * intermediate_size + hidden_size : 0) +
         (qk_norm ? 2 * head_size : 0);
}

int64_t ModelConfig::parameters() const {
  return layers * layer_parameters() + hidden_size + (tied_embeddings ? 1 : 2) * vocab_size * hidden_size;
}

std::string ModelConfig::signature() const {
  // The slowest frequency reflects both theta and any scaling.
  const std::string rest =
      str(intermediate_size, ' ', head_size, ' ', tied_embeddings, qkv_bias, output_bias, mlp_bias, qk_norm, ' ',
          norm_epsilon, ' ', padding_token, ' ', join(windows), ' ', rope.amplitude, ' ', rope.frequencies.back());
  return str(family, ", ", layers, " layers, hidden ", hidden_size, ", heads ", heads, "/", kv_heads, ", vocabulary ",
             vocab_size, ", settings ", Hasher().field(rest).hex().substr(0, 8));
}

int64_t max_length_of(const RunConfig& run, const ModelConfig& model) {
  const bool fills_rows = run.streaming || run.packing_strategy == "concat";  // memory is then planned for this length
  return run.max_length.value_or(fills_rows ? std::min(model.max_positions, kLongestDefaultRow) : model.max_positions);
}

}  // namespace longhaul

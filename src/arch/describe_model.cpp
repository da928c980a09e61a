// From config.json to its family's description, with nothing that matters left unread.
#include <algorithm>
#include <map>
#include <set>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/error.hpp"

#include "arch/families/family.hpp"
#include "arch/rope_config.hpp"
#include "arch/target_regex.hpp"
#include "arch/tower_tuning.hpp"

namespace longhaul {
namespace {

using families::Family;

const Family& family_named(const std::string& type) {
  return *std::ranges::find(families::table(), type, &Family::type);
}

bool is_of_class(const Fields& config, const Family& family) {
  return config.has("architectures") && config.raw("architectures") == Json::array({family.architecture});
}

// transformers then builds the language model from text_config alone.
bool leaves_out_towers(const Fields& config, const Family& family) {
  return family.towers && family.towers->may_be_left_out &&
         is_of_class(config, family_named(family.towers->text_types.front()));
}

const Family& family_of(const Fields& config) {
  std::vector<std::string> types;
  for (const Family& family : families::table()) {
    if (!family.architecture.empty()) types.push_back(family.type);
  }
  const std::string type = config.word("model_type");
  if (std::ranges::count(types, type) == 0) config.reject("model_type", str("only ", join(types), " are supported"));
  const Family& family = family_named(type);
  if (config.has("architectures") && !is_of_class(config, family) && !leaves_out_towers(config, family)) {
    config.reject("architectures", str("only ", family.architecture, " is supported"));
  }
  return family;
}

const Family& text_family_of(const Fields& config, const Family::Towers& towers) {
  if (!config.has("text_config") || !config.raw("text_config").is_object()) {
    config.reject("text_config", "it must be a mapping");
  }
  const Fields text(config.raw("text_config"), config.where() + ", text_config");
  const std::string type = text.word("model_type", towers.text_types.front());
  if (std::ranges::count(towers.text_types, type) == 0) {
    text.reject("model_type", str("it must be ", join(towers.text_types, " or ")));
  }
  return family_named(type);
}

// Fields with which models change the mathematics, each with the value that changes nothing.
const std::map<std::string, Json>& neutral_values() {
  static const std::map<std::string, Json> values = Json::parse(R"({
      "attention_dropout": 0, "num_experts": 0, "num_local_experts": 0, "n_routed_experts": 0,
      "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1, "logit_scale": 1,
      "rope_interleaved": false, "alibi": false, "use_qk_norm": false, "use_bidirectional_attention": false,
      "is_causal": true, "attn_logit_softcapping": null, "final_logit_softcapping": null,
      "attention_multiplier": null, "query_pre_attn_scalar": null, "clip_qkv": null, "no_rope_layers": null,
      "attention_chunk_size": null, "dual_chunk_attention_config": null})");
  return values;
}

// What concerns saving, generating or another program, and whatever is switched off.
bool is_harmless(const std::string& name, const Json& value) {
  static const std::set<std::string> names{"architectures",
                                           "attn_implementation",
                                           "auto_map",
                                           "cache_implementation",
                                           "chunk_size_feed_forward",
                                           "dtype",
                                           "id2label",
                                           "label2id",
                                           "model_name",
                                           "model_type",
                                           "output_attentions",
                                           "output_hidden_states",
                                           "pretraining_tp",
                                           "problem_type",
                                           "return_dict",
                                           "tokenizer_class",
                                           "torch_dtype",
                                           "transformers.js_config",
                                           "use_cache",
                                           "do_sample",
                                           "length_penalty",
                                           "max_length",
                                           "num_beam_groups",
                                           "num_beams",
                                           "num_return_sequences",
                                           "repetition_penalty",
                                           "temperature",
                                           "top_k",
                                           "top_p",
                                           "typical_p",
                                           "tie_word_embeddings"};
  const bool is_blank = value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
  return is_blank || value == false || value == 0 || names.contains(name) || name.starts_with('_') ||
         name.starts_with("unsloth") || name.ends_with("_version") || name.ends_with("_token_id");
}

// Such weights are dequantized as they are read; see io::DequantizedWeights.
void check_quantization(const Fields& config) {
  constexpr const char* kField = "quantization_config";
  if (!config.has(kField)) return;
  const Json& stated = config.raw(kField);
  const Json method = stated.is_object() ? stated.value("quant_method", Json()) : Json();
  if (method != "fp8" && method != "mxfp4") {
    config.reject(kField, "only a quant_method of fp8 or mxfp4 is supported; use the model's unquantized release");
  }
  const Fields own(stated, str(config.where(), ", ", kField));
  if (own.has("weight_block_size") && own.wholes("weight_block_size", 1).size() != 2) {
    own.reject("weight_block_size", "it must be a block's rows and columns");
  }
}

void refuse_unread(const Fields& config, const std::optional<std::vector<std::string>>& harmless) {
  check_quantization(config);
  for (const auto& [name, value] : config.unread()) {
    if (harmless && std::ranges::count(*harmless, name) > 0) continue;
    if (name == "auto_map" && value.contains("AutoModelForCausalLM")) {
      config.reject(name, "a model's own Python code cannot be run; remove it if the model is a plain one");
    }
    if (const auto neutral = neutral_values().find(name); neutral != neutral_values().end()) {
      if (value == neutral->second) continue;
      config.reject(name, neutral->second.is_null() ? "that is not supported"
                                                    : str("only ", neutral->second.dump(), " is supported"));
    }
    if (!harmless || is_harmless(name, value)) continue;
    config.reject(name, "this model_type has no such field; remove it if it changes nothing");
  }
}

// Null, too, stands for the default, but where it has a meaning of its own.
Json with_defaults(Json config, const Json& defaults) {
  for (const auto& [name, value] : defaults.items()) {
    const bool takes_null =
        name == "num_key_value_heads" || name == "sliding_window" || name == "pad_token_id" || name == "q_lora_rank";
    if (!config.contains(name) || (config[name].is_null() && !takes_null)) config[name] = value;
  }
  return config;
}

// Where each type of layer has its own RoPE, the key changes that of the layers that see the whole document, and
// max_position_embeddings is the scaled length even for the linear type.
void override_full_layers_rope(Json& text, const Json& full, const std::string& where, const RunConfig& run) {
  const Fields config(full, where);
  const Json own = rope_section(config, kFullLayers, config.positive("rope_theta", 1e6));
  const Fields rope(own, where);
  const double applied = rope.word("rope_type", rope.word("type", "")) == "linear" ? rope.positive("factor") : 1;
  const auto unscaled = static_cast<int64_t>(static_cast<double>(config.whole("max_position_embeddings", 1)) / applied);
  Json alone{{"rope_parameters", own}};
  override_rope(alone, where, run, unscaled);
  const Fields changed(alone, where);
  text["max_position_embeddings"] = position_limit(changed, changed.whole("max_position_embeddings", 1));
  Json& section = alone["rope_parameters"];
  if (config.has("rope_parameters") && full["rope_parameters"].contains(kFullLayers)) {
    text["rope_parameters"] = full["rope_parameters"];
    text["rope_parameters"][kFullLayers] = section;
    text.erase("rope_scaling");
    return;
  }
  text["rope_theta"] = section["rope_theta"];
  section.erase("rope_theta");
  text["rope_scaling"] = section;
  text.erase("rope_parameters");
}

// `full` is `text` with the family's defaults.
void apply_rope_scaling(Json& text, const Json& full, const Family& family, const std::string& where,
                        const RunConfig& run) {
  if (family.has_ropes_by_layer) return override_full_layers_rope(text, full, where, run);
  if (full.contains("rope_parameters")) text["rope_parameters"] = full["rope_parameters"];
  if (!text.contains("rope_parameters") && full.contains("rope_theta")) text["rope_theta"] = full["rope_theta"];
  if (full.contains(kOriginalLength)) text[kOriginalLength] = full[kOriginalLength];
  override_rope(text, where, run, Fields(full, where).whole("max_position_embeddings", 1));
  // A family's default for it would win over the scaling's own.
  const Json section = rope_section(Fields(text, where));
  if (full.contains(kOriginalLength) && section.contains(kOriginalLength))
    text[kOriginalLength] = section[kOriginalLength];
}

// To exactly the tokenizer's length, which is what PEFT resizes a base model to. Returns the rows before, or 0 if the
// tables had room.
int64_t grow_vocabulary(Json& outer, Json& text, const Json& full, const std::string& where, const RunConfig& run) {
  const Fields config(full, where);
  const int64_t rows = config.whole("vocab_size", 1), needed = run.new_token_ids.back() + 1;
  if (needed <= rows) return 0;
  if (config.whole("hidden_size_per_layer_input", 0, 0) > 0) {
    refuse("new_special_tokens: this model has a second embedding, for each layer, which cannot grow; give tokens ",
           "that its tokenizer has to spare, such as <unused0>");
  }
  text["vocab_size"] = needed;
  if (outer.contains("vocab_size")) outer["vocab_size"] = needed;
  return rows;
}

// A tower that cannot be run stands in the way of pictures only.
void describe_tower(const Family::Towers* towers, const Fields& outer, const Fields& text, ModelSpec& model) {
  if (towers == nullptr) {
    model.lack_of_tower = str("this ", model.family, " model has no tower for pictures");
  } else if (towers->describe == nullptr) {
    model.lack_of_tower = str("longhaul does not run the tower of ", model.family, " models");
  } else {
    try {
      towers->describe(outer, text, model);
    } catch (const InputError& error) {
      model.lack_of_tower = error.what();
    }
  }
}

ModelSpec describe(Json json, const std::string& file, const RunConfig& run) {
  const Fields outer(json, file);
  const Family& family = family_of(outer);
  const Family& text_family = family.towers ? text_family_of(outer, *family.towers) : family;
  const Json defaults = Json::parse(text_family.defaults);
  Json& stated = family.towers ? json["text_config"] : json;
  std::string where = family.towers ? file + ", text_config" : file;
  if (!run.rope_scaling.empty()) {
    apply_rope_scaling(stated, with_defaults(stated, defaults), text_family, where, run);
    where += " with the key rope_scaling";
  }

  const int64_t base_vocab_size =
      run.new_token_ids.empty() ? 0 : grow_vocabulary(json, stated, with_defaults(stated, defaults), where, run);

  Json text = with_defaults(stated, defaults);
  const bool has_towers = family.towers && !leaves_out_towers(outer, family);
  if (family.towers) {
    for (const std::string& name : family.towers->unused_fields) text.erase(name);
    if (has_towers && outer.has("tie_word_embeddings")) {
      text["tie_word_embeddings"] = outer.flag("tie_word_embeddings", false);
    }
    refuse_unread(outer, std::nullopt);  // the rest describes the towers
  }
  const Fields config(text, where);
  families::Builder build(config, has_towers ? family.towers->text_root : families::root_name(false));
  text_family.describe(build);
  refuse_unread(config, text_family.harmless);

  ModelSpec model = std::move(build.model);
  if (has_towers) families::add_towers(*family.towers, model.stored);
  model.family = family.type;
  model.base_vocab_size = base_vocab_size;
  model.new_special_tokens = run.new_special_tokens;
  describe_tower(has_towers ? &*family.towers : nullptr, outer, config, model);
  model.dtype = outer.word("dtype", outer.word("torch_dtype", config.word("dtype", "float32")));
  model.json = json.dump(2);
  return model;
}

}  // namespace

ModelSpec describe_model(const std::string& config, const std::string& where) {
  Json json = json_or_null_from(config);
  if (!json.is_object()) refuse(where, " is not a JSON object");
  return describe(std::move(json), where, RunConfig());
}

ModelSpec load_model_spec(const std::filesystem::path& directory, const RunConfig& run) {
  const std::string file = directory / "config.json";
  if (run.new_token_ids.size() != run.new_special_tokens.size()) fail("new_special_tokens have not been numbered");
  ModelSpec model = describe(read_json_object(file), file, run);
  if (run.rope_scaling.empty() && run.max_model_len > model.max_positions) {
    RunConfig extended = run;
    extended.rope_scaling = "{}";  // of the model's own type
    model = describe(read_json_object(file), file, extended);
  }
  model.max_positions = run.max_model_len.value_or(model.max_positions);
  apply_tower_keys(run, model);
  if (run.tuner_type == "lora" && !run.target_regex.empty()) check_target_regex(run, model);
  if (unties_embeddings(tuning_of(run, model), model)) model.tied_embeddings = false;
  model.formats = formats_of(run, model);
  return model;
}

}  // namespace longhaul

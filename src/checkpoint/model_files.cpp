#include "checkpoint/model_files.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/safetensors_writer.hpp"
#include "longhaul/text/chat_encoder.hpp"

#include "arch/rope_config.hpp"
#include "base/json.hpp"
#include "checkpoint/folders.hpp"
#include "text/tokenizer/transformers_classes.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* generation_name = "generation_config.json";
constexpr const char* tokenizer_config_name = "tokenizer_config.json";
constexpr const char* template_name = "chat_template.jinja";
constexpr const char* token_map_name = "special_tokens_map.json";
constexpr std::string_view templates_folder = "additional_chat_templates";

bool belongs_with_the_model(const std::string& name) {
  constexpr std::array<std::string_view, 10> names{
      generation_name, tokenizer_config_name, "tokenizer.json", token_map_name, "added_tokens.json",
      "vocab.json",    "merges.txt",          "tekken.json",    template_name,  "chat_template.json"};
  if (name == "config.json") return true;
  return std::ranges::count(names, name) > 0 || name.starts_with("tokenizer.model") || name.ends_with(".tiktoken") ||
         name.ends_with("processor_config.json");
}

std::string pretty(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'; }

// Null where the file is missing or unusable: a flaw in one of these must not cost the trained weights.
Json parsed(const ModelFiles& files, const std::string& name) {
  if (!files.contains(name)) return {};
  Json json = json_or_null_from(files.at(name));
  if (json.is_object()) return json;
  log::warn("the model's ", name, " is not a JSON object");
  return {};
}

// transformers called the key torch_dtype before it called it dtype.
void set_dtype(Json& config, const std::string& dtype) {
  const bool has_neither = !config.contains("dtype") && !config.contains("torch_dtype");
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (has_neither || config.contains(key)) config[key] = dtype;
  }
}

Json generation_config(Json generation, const Json& config, const std::vector<int32_t>& stop_tokens) {
  if (generation.is_null()) generation = Json::object();
  generation.erase("_from_model_config");  // it lets transformers put config.json's ids back
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    for (const Json& part : {config, config.value("text_config", Json())}) {
      if (generation.value(key, Json()).is_null() && part.contains(key) && !part[key].is_null())
        generation[key] = part[key];
    }
  }
  Json ids = Json::array();
  for (const Json& id : generation.value("eos_token_id", Json())) ids.push_back(id);  // none, one, or a list
  for (const int32_t token : stop_tokens) {
    if (std::find(ids.begin(), ids.end(), Json(token)) == ids.end()) ids.push_back(token);
  }
  if (!ids.empty()) generation["eos_token_id"] = ids.size() == 1 ? ids[0] : ids;
  return generation;
}

void set_tokenizer_field(ModelFiles& files, const char* field, const Json& value) {
  Json tokenizer = files.contains(tokenizer_config_name) ? parsed(files, tokenizer_config_name) : Json::object();
  if (tokenizer.is_null() || tokenizer.value(field, Json()) == value) return;
  tokenizer[field] = value;
  // "No limit" is a 31-digit integer, which would come back as a float. It is also the default.
  if (tokenizer.value("model_max_length", Json()).is_number_float()) tokenizer.erase("model_max_length");
  files[tokenizer_config_name] = pretty(tokenizer);
}

using Templates = std::map<std::string, std::string>;  // by name

// As transformers finds them: template files replace all those of the tokenizer's config.
Templates own_templates(const ModelFiles& files) {
  Templates templates;
  if (files.contains(template_name)) {
    for (const auto& [name, text] : files) {
      if (name.starts_with(templates_folder)) templates[fs::path(name).stem()] = text;
    }
    templates["default"] = files.at(template_name);
    return templates;
  }
  const auto add = [&](const Json& name, const Json& text) {
    if (name.is_string() && text.is_string()) templates[name] = text;
  };
  const Json tokenizer = parsed(files, tokenizer_config_name);
  const Json named = tokenizer.contains("chat_template") ? tokenizer["chat_template"] : Json();
  for (const auto& [name, entry] : named.items()) {
    if (entry.is_object()) add(entry.value("name", Json()), entry.value("template", Json()));
    if (!named.is_array()) add(named.is_object() ? name : "default", entry);
  }
  return templates;
}

// Programs look for the template in different places, and all must find the one that was trained. Where that is the
// model's own, those beside it, such as tool_use, stay.
void set_chat_templates(ModelFiles& files, const std::string& trained) {
  Templates templates = own_templates(files);
  if (!trained.empty() && templates["default"] != trained) {
    templates = {{"default", trained}};
    files.erase("chat_template.json");
    std::erase_if(files, [](const auto& file) { return file.first.starts_with(templates_folder); });
  }
  if (!templates.contains("default")) return;
  if (templates.size() == 1) {
    if (!trained.empty()) files.erase("chat_template.json");
    files[template_name] = templates["default"];
    return set_tokenizer_field(files, "chat_template", templates["default"]);
  }
  if (!files.contains(template_name)) return;  // that file would hide the others from transformers 4.47 to 4.51
  Json named = Json::array();
  for (const auto& [name, text] : templates) named.push_back({{"name", name}, {"template", text}});
  set_tokenizer_field(files, "chat_template", named);
}

// Calls, and answers before the last, may end with other tokens.
std::vector<int32_t> usual_stop_token(const ModelSource& source, const std::vector<std::string>& new_tokens) {
  if (source.stop_tokens.size() < 2 || source.chat_template.empty()) return source.stop_tokens;
  const text::Tokenizer tokenizer(source.directory, new_tokens);
  const text::ChatEncoder encoder(tokenizer, source.chat_template, text::read_special_tokens(source.directory));
  const std::vector<int32_t> stops = encoder.stop_tokens();
  return stops.empty() ? source.stop_tokens : std::vector{stops.front()};
}

// The text of the trained stop token that the template spells out; empty if there is none.
std::string end_of_turn(const ModelFiles& files, const ModelSource& source,
                        const std::vector<std::string>& new_tokens) {
  const Json tokenizer = parsed(files, "tokenizer.json");
  if (!tokenizer.contains("added_tokens")) return "";
  const std::vector<int32_t> stops = usual_stop_token(source, new_tokens);
  for (const Json& token : tokenizer["added_tokens"]) {
    std::string text = token.value("content", "");
    const bool is_trained = std::ranges::count(stops, token.value("id", -1)) > 0;
    if (is_trained && source.chat_template.find(text) != std::string::npos) return text;
  }
  return "";
}

// PEFT takes the generation config from the base model, and only the tokenizer from the adapter. So the tokenizer's
// EOS becomes the trained end of turn. A template that uses the EOS is told the one that it was trained with.
void stop_at_end_of_turn(ModelFiles& files, const ModelSource& source, const std::vector<std::string>& new_tokens) {
  const std::string end = end_of_turn(files, source, new_tokens);
  if (end.empty()) return;
  const std::string eos = text::read_special_tokens(source.directory).eos;
  if (end == eos) return;
  const Templates templates = own_templates(files);
  const auto uses_eos = [](const auto& named) { return named.second.find("eos_token") != std::string::npos; };
  if (std::ranges::any_of(templates, uses_eos)) {
    if (templates.size() > 1) return;
    set_chat_templates(files, str("{%- set eos_token = ", Json(eos).dump(), " %}\n", source.chat_template));
  }
  set_tokenizer_field(files, "eos_token", end);
  if (Json map = parsed(files, token_map_name); map.contains("eos_token")) {
    map["eos_token"] = end;
    files[token_map_name] = pretty(map);
  }
}

// For some types of model, transformers overrides the class that the tokenizer's files state. It learns the type from
// config.json, which an adapter lacks.
void state_tokenizer_class(ModelFiles& files) {
  if (!files.contains("tokenizer.json")) return;
  const Json settings = parsed(files, tokenizer_config_name);
  const std::string name = text::bpe::class_to_state(settings, parsed(files, "config.json"));
  if (name.empty()) return;
  set_tokenizer_field(files, "tokenizer_class", name);
  // The plain class of transformers 4 would add token_type_ids, which `generate` refuses.
  if (!settings.contains("model_input_names")) {
    set_tokenizer_field(files, "model_input_names", Json::array({"input_ids", "attention_mask"}));
  }
}

Json added_token(std::string_view content, bool is_special) {
  return {{"content", content}, {"single_word", false},      {"lstrip", false},
          {"rstrip", false},    {"normalized", !is_special}, {"special", is_special}};
}

// `list` may hold texts or whole tokens.
Json with_tokens(Json list, const std::vector<std::string>& tokens) {
  if (!list.is_array()) list = Json::array();
  std::set<Json> listed;
  for (const Json& token : list) listed.insert(token.is_object() ? token.value("content", Json()) : token);
  for (const std::string& token : tokens) {
    if (!listed.contains(Json(token))) list.push_back(token);
  }
  return list;
}

}  // namespace

ModelFiles read_model_files(const fs::path& directory) {
  ModelFiles files;
  for (const fs::path& entry : entries_of(directory)) {
    if (belongs_with_the_model(entry.filename()) && fs::is_regular_file(entry)) {
      files[entry.filename()] = io::read_file(entry);
    }
  }
  for (const fs::path& entry : entries_of(directory / templates_folder)) {
    if (entry.extension() == ".jinja") files[templates_folder / entry.filename()] = io::read_file(entry);
  }
  return files;
}

ModelFiles exported_model_files(const ModelSource& source, bool untied) {
  ModelFiles files = read_model_files(source.directory);
  Json config = json_from(source.config);
  set_dtype(config, io::writable_dtype(source.dtype));
  config.erase("quantization_config");
  // The model's own code is not copied, and transformers has a class for each family.
  if (config.value("auto_map", Json()).contains("AutoModelForCausalLM")) config.erase("auto_map");
  if (untied) config["tie_word_embeddings"] = false;
  if (config.value("text_config", Json()).is_object()) {
    Json& text = config["text_config"];
    if (text.contains("dtype") || text.contains("torch_dtype")) set_dtype(text, io::writable_dtype(source.dtype));
    text.erase("quantization_config");
    if (untied) text["tie_word_embeddings"] = false;
  }
  spell_rope_both_ways(config);
  files["config.json"] = pretty(config);
  files[generation_name] = pretty(generation_config(parsed(files, generation_name), config, source.stop_tokens));
  set_chat_templates(files, source.chat_template);
  if (text::bpe::must_state_class(config)) state_tokenizer_class(files);
  return files;
}

void add_new_tokens(ModelFiles& files, const ModelSource& source, const std::vector<std::string>& new_tokens) {
  if (new_tokens.empty()) return;
  constexpr const char *kDecoder = "added_tokens_decoder", *kOlderList = "additional_special_tokens";
  const text::Tokenizer tokenizer(source.directory, new_tokens);
  Json main = parsed(files, "tokenizer.json"), numbers = parsed(files, "added_tokens.json");
  Json settings = parsed(files, tokenizer_config_name);
  if (settings.is_null()) settings = Json::object();
  std::map<int32_t, Json> entries;
  for (const Json& entry : main["added_tokens"])
    entries[tokenizer.id_of(entry.value("content", "")).value_or(-1)] = entry;
  // Added tokens are numbered as they come, so those that only the other files have must keep their places.
  Json decoder = settings.value(kDecoder, Json::object());
  for (const int32_t id : tokenizer.added_ids()) {
    const Json own = decoder.value(str(id), added_token(tokenizer.token(id).value(), tokenizer.is_special(id)));
    if (!decoder.contains(str(id)) && !entries.contains(id)) decoder[str(id)] = own;
    entries.try_emplace(id, own);
  }
  for (const std::string& token : new_tokens) {
    const int32_t id = tokenizer.id_of(token).value();
    entries[id] = decoder[str(id)] = added_token(token, true);
    if (numbers.is_object()) numbers[token] = id;
  }
  main["added_tokens"] = Json::array();
  for (auto& [id, entry] : entries) {
    entry["id"] = id;
    if (id >= 0) main["added_tokens"].push_back(entry);
  }
  files["tokenizer.json"] = pretty(main);
  if (numbers.is_object()) files["added_tokens.json"] = pretty(numbers);
  if (settings.contains(kDecoder)) set_tokenizer_field(files, kDecoder, decoder);
  const char* list = settings.value("extra_special_tokens", Json()).is_array() ? "extra_special_tokens" : kOlderList;
  set_tokenizer_field(files, list, with_tokens(settings.value(list, Json()), new_tokens));
  if (Json map = parsed(files, token_map_name); map.contains(kOlderList)) {
    map[kOlderList] = with_tokens(map[kOlderList], new_tokens);
    files[token_map_name] = pretty(map);
  }
}

void make_adapter_files(ModelFiles& files, const ModelSource& source, const std::string& adapter_config,
                        const std::vector<std::string>& new_tokens) {
  state_tokenizer_class(files);
  files.erase("config.json");  // with it, transformers would take this for the base model
  files[kAdapterConfigName] = adapter_config;
  stop_at_end_of_turn(files, source, new_tokens);
}

void set_image_splitting(ModelFiles& files, const Definition& run) {
  constexpr const char* kKey = "do_image_splitting";
  if (!run.contains(kKey) || run.at(kKey) == "null") return;
  for (const auto& [name, within] :
       {std::pair{"preprocessor_config.json", ""}, std::pair{"processor_config.json", "/image_processor"}}) {
    Json file = parsed(files, name);
    const Json::json_pointer settings(within);
    if (!file.contains(settings) || !file[settings].is_object()) continue;
    file[settings][kKey] = json_from(run.at(kKey));
    files[name] = pretty(file);
  }
}

void write_model_files(const fs::path& directory, const ModelFiles& files) {
  for (const auto& [name, content] : files) {
    for (const fs::path& folder : {directory, (directory / name).parent_path()}) fs::create_directory(folder);
    io::write_file(directory / name, content);
  }
  for (const fs::path& folder : {directory / templates_folder, directory}) {
    if (fs::exists(folder)) io::sync(folder);
  }
}

}  // namespace longhaul::checkpoint

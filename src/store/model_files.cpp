#include "store/model_files.hpp"

#include <algorithm>
#include <array>

#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/safetensors_writer.hpp"

#include "base/json.hpp"
#include "store/folders.hpp"

namespace longhaul::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* generation_name = "generation_config.json";
constexpr const char* tokenizer_config_name = "tokenizer_config.json";
constexpr std::string_view templates_folder = "additional_chat_templates";

bool belongs_with_the_model(const std::string& name) {
  constexpr std::array<std::string_view, 10> names{
      generation_name, tokenizer_config_name, "tokenizer.json", "special_tokens_map.json", "added_tokens.json",
      "vocab.json",    "merges.txt",          "tekken.json",    "chat_template.jinja",     "chat_template.json"};
  return std::ranges::count(names, name) > 0 || name.starts_with("tokenizer.model") || name.ends_with(".tiktoken");
}

std::string pretty(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'; }

// Null where the file is missing or unusable: a flaw in one of these must not cost the trained weights.
Json parsed(const ModelFiles& files, const std::string& name) {
  if (!files.contains(name)) return {};
  Json json = Json::parse(files.at(name), nullptr, false);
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
    if (generation.value(key, Json()).is_null() && !config.value(key, Json()).is_null()) generation[key] = config[key];
  }
  Json ids = Json::array();
  for (const Json& id : generation.value("eos_token_id", Json())) ids.push_back(id);  // none, one, or a list
  for (const int32_t token : stop_tokens) {
    if (std::find(ids.begin(), ids.end(), Json(token)) == ids.end()) ids.push_back(token);
  }
  if (!ids.empty()) generation["eos_token_id"] = ids.size() == 1 ? ids[0] : ids;
  return generation;
}

// Whether the model has further templates, such as tool_use, beside this one as its default.
bool is_default_of_several(const ModelFiles& files, const std::string& chat_template) {
  if (const auto own = files.find("chat_template.jinja"); own != files.end()) {
    return own->second == chat_template &&
           std::ranges::any_of(files, [](const auto& file) { return file.first.starts_with(templates_folder); });
  }
  const Json tokenizer = parsed(files, tokenizer_config_name);
  const Json named = tokenizer.contains("chat_template") ? tokenizer["chat_template"] : Json();
  if (named.is_object()) return named.value("default", Json()) == chat_template;
  return std::any_of(named.begin(), named.end(), [&](const Json& entry) {
    return entry.is_object() && entry.value("name", Json()) == "default" &&
           entry.value("template", Json()) == chat_template;
  });
}

// Programs look for the template in different places, and all must find the one that was trained.
void set_chat_template(ModelFiles& files, const std::string& chat_template) {
  std::erase_if(files, [](const auto& file) {
    return file.first == "chat_template.json" || file.first.starts_with(templates_folder);
  });
  files["chat_template.jinja"] = chat_template;
  Json tokenizer = parsed(files, tokenizer_config_name);
  if (!tokenizer.contains("chat_template") || tokenizer["chat_template"] == chat_template) return;
  tokenizer["chat_template"] = chat_template;
  // "No limit" is a 31-digit integer, which would come back as a float. It is also the default.
  if (tokenizer.value("model_max_length", Json()).is_number_float()) tokenizer.erase("model_max_length");
  files[tokenizer_config_name] = pretty(tokenizer);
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
  Json config = Json::parse(source.config);
  set_dtype(config, io::writable_dtype(source.dtype));
  if (untied) config["tie_word_embeddings"] = false;
  files["config.json"] = pretty(config);
  files[generation_name] = pretty(generation_config(parsed(files, generation_name), config, source.stop_tokens));
  if (!source.chat_template.empty() && !is_default_of_several(files, source.chat_template)) {
    set_chat_template(files, source.chat_template);
  }
  return files;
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

}  // namespace longhaul::store

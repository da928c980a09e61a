#include "longhaul/base/error.hpp"
#include "longhaul/text/chat_encoder.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "text/tokenizer/transformers_classes.hpp"

namespace longhaul::text {
namespace {

namespace fs = std::filesystem;

bpe::Class stated_class(const Json& config) {
  const Json name = config.value("tokenizer_class", Json());
  return bpe::find_class(name.is_string() ? name.get<std::string>() : "").value_or(bpe::Class::plain);
}

void read_token(const Json& object, const fs::path& file, const char* key, std::string& token) {
  if (!object.contains(key)) return;
  const Json& entry = object.at(key);
  const Json& text = entry.is_object() && entry.contains("content") ? entry.at("content") : entry;
  if (!text.is_string() && !text.is_null()) {
    refuse(file.string(), ": `", key, "` must be a string, or an object with a string in `content`");
  }
  token = text.is_null() ? "" : text.get<std::string>();
}

void read_tokens(const Json& object, const fs::path& file, SpecialTokens& tokens) {
  read_token(object, file, "bos_token", tokens.bos);
  read_token(object, file, "eos_token", tokens.eos);
  read_token(object, file, "pad_token", tokens.pad);
  read_token(object, file, "unk_token", tokens.unk);
}

// `chat_template` is one template, which is the default, or several with names.
std::optional<std::string> template_in_json(const fs::path& file, const std::string& name) {
  const Json entry = read_json_if_present(file).value("chat_template", Json());
  if (entry.is_null()) return std::nullopt;
  Json named = entry.is_object() ? entry : Json::object();
  if (entry.is_string()) named["default"] = entry;
  for (const Json& item : entry.is_array() ? entry : Json::array()) {
    if (!item.is_object() || !item.value("name", Json()).is_string()) {
      refuse(file.string(), ": each entry of `chat_template` needs a `name` and a `template`");
    }
    named[item.at("name").get<std::string>()] = item.value("template", Json());
  }
  if (!named.contains(name) && name != "default") return std::nullopt;
  if (!named.value(name, Json()).is_string()) {
    refuse(file.string(), ": `chat_template` has no template named \"", name, "\"; set `chat_template` to choose one");
  }
  return named.at(name).get<std::string>();
}

std::optional<std::string> read_template(const fs::path& directory, const std::string& name) {
  const fs::path main = directory / "chat_template.jinja";
  const fs::path file = name == "default" ? main : directory / "additional_chat_templates" / (name + ".jinja");
  if (is_present(file)) return read_input(file);
  if (is_present(main)) return std::nullopt;  // template files replace all those of the configuration
  if (auto found = template_in_json(directory / "tokenizer_config.json", name)) return found;
  return template_in_json(directory / "chat_template.json", name);
}

}  // namespace

SpecialTokens read_special_tokens(const fs::path& model_directory) {
  const fs::path config_file = model_directory / "tokenizer_config.json";
  const fs::path map_file = model_directory / "special_tokens_map.json";
  const Json config = read_json_if_present(config_file);
  SpecialTokens tokens;
  read_tokens(bpe::default_tokens(stated_class(config)), config_file, tokens);
  read_tokens(config, config_file, tokens);
  // As in transformers, the older file wins, but only beside a configuration of its own age.
  if (!config.contains("added_tokens_decoder")) read_tokens(read_json_if_present(map_file), map_file, tokens);
  return tokens;
}

std::optional<std::string> read_chat_template(const fs::path& model_directory) {
  return read_template(model_directory, "default");
}

std::optional<std::string> read_tool_use_template(const fs::path& model_directory) {
  return read_template(model_directory, "tool_use");
}

}  // namespace longhaul::text

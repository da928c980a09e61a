// Where transformers 5 departs from tokenizer.json. Users prompt the trained model through it, so its ids are the ones
// to train on.
#include <charconv>
#include <map>
#include <set>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"

#include "text/tokenizer/description.hpp"
#include "text/tokenizer/transformers_classes.hpp"

namespace longhaul::text::bpe {
namespace {

namespace fs = std::filesystem;

bool flag(const Json& object, const char* key, bool fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? fallback : value.get<bool>();
}

Json split_step(const char* pattern) {
  return {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}};
}

Json replace_step(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

Json sentencepiece_decoder() {
  const Json steps{replace_step("\u2581", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  return {{"type", "Sequence"}, {"decoders", steps}};
}

void rebuild_byte_level(Class kind, const Json& settings, Json& json) {
  const bool qwen = is_qwen(kind);
  Json steps = Json::array();
  if (qwen) {
    const char* letters = kind == Class::qwen2 ? R"(\p{L})" : R"(\p{L}\p{M})";
    const std::string words = str(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[)", letters, R"(]+|\p{N}| ?[^\s)",
                                  letters, R"(\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
    steps.push_back(split_step(words.c_str()));
  }
  steps.push_back(
      {{"type", "ByteLevel"}, {"add_prefix_space", flag(settings, "add_prefix_space", false)}, {"use_regex", !qwen}});
  json["normalizer"] = qwen ? Json{{"type", "NFC"}} : Json();
  json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  json["model"] = Json::object();
  json["decoder"] = {{"type", "ByteLevel"}};
}

void rebuild_llama(const Json& settings, Json& json) {
  const bool prefix_space = flag(settings, "add_prefix_space", true);
  const char* scheme = !prefix_space ? "never" : flag(settings, "legacy", false) ? "always" : "first";
  json["normalizer"] = nullptr;
  json["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", "\u2581"}, {"prepend_scheme", scheme}, {"split", false}};
  json["model"] = {{"byte_fallback", true}};
  json["decoder"] = sentencepiece_decoder();
  json["decoder"]["decoders"].push_back(
      {{"type", "Strip"}, {"content", " "}, {"start", prefix_space ? 1 : 0}, {"stop", 0}});
}

void rebuild_gemma(const Json& settings, Json& json) {
  Json unknown = settings.value("unk_token", Json("<unk>"));
  if (unknown.is_object()) unknown = Json(unknown.at("content"));
  json["normalizer"] = replace_step(" ", "\u2581");
  json["pre_tokenizer"] = nullptr;  // it would split at spaces, of which none is left
  json["model"] = {{"byte_fallback", true}, {"fuse_unk", true}, {"unk_token", unknown}};
  json["decoder"] = sentencepiece_decoder();
}

// Some of Mistral's files were published with another model's word pattern.
void restore_tekken_pattern(Json& json) {
  const char* words = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                      R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  json.at("pre_tokenizer").at("pretokenizers").at(0) = split_step(words);
}

AddedToken added_token(const Json& token, bool special) {
  if (token.is_string()) return {.content = token, .special = special, .normalized = !special};
  special = special || flag(token, "special", false);
  return {.content = token.at("content"),
          .special = special,
          .normalized = flag(token, "normalized", !special),
          .single_word = flag(token, "single_word", false),
          .lstrip = flag(token, "lstrip", false),
          .rstrip = flag(token, "rstrip", false)};
}

// bos_token and its kin, then any other *_token, then the extra ones.
std::vector<AddedToken> special_tokens(Json settings) {
  std::vector<AddedToken> tokens;
  const auto add = [&](const Json& token) {
    if (token.is_string() || token.contains("content")) tokens.push_back(added_token(token, true));
  };
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    add(member(settings, key));
    settings.erase(key);
  }
  for (const auto& [key, value] : settings.items()) {
    if (key.ends_with("_token")) add(value);
  }
  const char* extra = settings.contains("extra_special_tokens") ? "extra_special_tokens" : "additional_special_tokens";
  for (const Json& token : member(settings, extra)) add(token);
  return tokens;
}

std::vector<AddedToken> added_tokens(const fs::path& directory, Class kind, const Json& stated, const Json& json) {
  const bool settings_list_tokens = stated.contains("added_tokens_decoder");
  const Json older =
      settings_list_tokens ? Json::object() : read_json_if_present(directory / "special_tokens_map.json");
  std::vector<JsonMember> members;
  for (const Json& layer : {default_tokens(kind), stated, older}) {
    for (const auto& [key, value] : layer.items()) members.emplace_back(key, value);
  }
  const Json settings = json_object_of(members);
  const std::vector<AddedToken> specials = special_tokens(settings);

  std::map<int64_t, AddedToken> by_id;
  if (settings_list_tokens) {
    for (const auto& [key, token] : settings["added_tokens_decoder"].items()) {
      int64_t id = 0;
      if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc()) {
        refuse("added_tokens_decoder in tokenizer_config.json has the id '", key, "'");
      }
      by_id[id] = added_token(token, false);
    }
  } else {
    const Json listed = read_json_if_present(directory / "added_tokens.json");
    std::set<std::string_view> special;
    for (const AddedToken& token : specials) special.insert(token.content);
    for (const auto& [content, id] : listed.items()) by_id[id] = added_token(content, special.contains(content));
    for (const Json& token : member(json, "added_tokens")) by_id[token.at("id")] = added_token(token, false);
  }

  std::vector<AddedToken> tokens;
  if (kind == Class::plain) {
    for (const Json& token : member(json, "added_tokens")) tokens.push_back(added_token(token, false));
  }
  for (const auto& [id, token] : by_id) tokens.push_back(token);
  std::set<std::string> known;
  for (const AddedToken& token : tokens) known.insert(token.content);
  for (const AddedToken& token : specials) {
    if (known.insert(token.content).second) tokens.push_back(token);
  }
  if (kind == Class::qwen2) {  // which adds its special tokens once more, without their flags
    for (const AddedToken& token : specials) tokens.push_back({.content = token.content, .special = true});
  }
  return tokens;
}

}  // namespace

void apply_transformers_rules(const fs::path& directory, Description& description) {
  const Json settings = read_json_if_present(directory / "tokenizer_config.json");
  const Json model_config = read_json_if_present(directory / "config.json");
  Class kind = choose_class(settings, model_config);
  const bool is_sentencepiece = kind == Class::llama || kind == Class::gemma;
  if (kind != Class::plain && is_sentencepiece == is_byte_level(description)) {
    log::warn("the tokenizer class that transformers picks for ", directory.string(), " does not fit its vocabulary ",
              "and loses spaces; using tokenizer.json as it stands");
    kind = Class::plain;
  }
  if (kind == Class::llama) rebuild_llama(settings, description.json);
  if (kind == Class::gemma) rebuild_gemma(settings, description.json);
  if (kind == Class::gpt2 || is_qwen(kind)) rebuild_byte_level(kind, settings, description.json);
  if (fixes_mistral_pattern(settings, model_config, description.entries.size()))
    restore_tekken_pattern(description.json);
  description.added = added_tokens(directory, kind, settings, description.json);
  description.split_special = flag(settings, "split_special_tokens", false);
}

}  // namespace longhaul::text::bpe

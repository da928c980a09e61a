#include "text/tokenizer/transformers_classes.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "longhaul/base/error.hpp"

#include "text/tokenizer/description.hpp"

namespace longhaul::text::bpe {
namespace {

std::string text_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_null() ? "" : value.get<std::string>();
}

// For these types it distrusts the class that the files name.
bool is_always_plain(const std::string& model_type) {
  static const std::set<std::string_view> types{"deepseek_v2",
                                                "deepseek_v3",
                                                "glm",
                                                "glm4",
                                                "glm4_moe",
                                                "granite",
                                                "granitemoe",
                                                "granitemoehybrid",
                                                "granitemoeshared",
                                                "ministral",
                                                "ministral3",
                                                "mistral",
                                                "mistral3",
                                                "mixtral",
                                                "olmo2",
                                                "olmo3",
                                                "phi3"};
  return types.contains(model_type);
}

// Where the files name no class.
Class usual_class(const std::string& model_type) {
  static const std::map<std::string_view, Class> classes{
      {"gemma", Class::gemma},       {"gemma2", Class::gemma},    {"gemma3", Class::gemma},
      {"gemma3_text", Class::gemma}, {"gpt2", Class::gpt2},       {"qwen2_moe", Class::qwen2},
      {"qwen3", Class::qwen2},       {"qwen3_moe", Class::qwen2}, {"qwen3_next", Class::qwen2}};
  const auto known = classes.find(model_type);
  return known != classes.end() ? known->second : Class::plain;
}

struct NamedClass {
  std::string_view name;
  Class kind;
};

// Transformers 4 knows the first name of each kind too, but for Qwen3.5's.
constexpr std::array<NamedClass, 7> kClasses{{{"GemmaTokenizer", Class::gemma},
                                              {"GPT2Tokenizer", Class::gpt2},
                                              {"LlamaTokenizer", Class::llama},
                                              {"PreTrainedTokenizer", Class::plain},
                                              {"Qwen2Tokenizer", Class::qwen2},
                                              {"Qwen3_5Tokenizer", Class::qwen3_5},
                                              {"TokenizersBackend", Class::plain}}};

Class named_class(const std::string& stated) {
  if (const std::optional<Class> known = find_class(stated)) return *known;
  refuse("tokenizer_class \"", stated, "\" is not supported; to use tokenizer.json as it stands, set it to ",
         "\"PreTrainedTokenizerFast\" in tokenizer_config.json");
}

// Whatever the files name.
std::optional<Class> imposed_class(const std::string& model_type) {
  if (model_type == "qwen2") return Class::qwen2;
  // The published files name Qwen2's class, which splits words at combining marks. transformers 5.17 believes them, and
  // 5.27 does not.
  if (model_type.starts_with("qwen3_5")) return Class::qwen3_5;
  return is_always_plain(model_type) ? std::optional(Class::plain) : std::nullopt;
}

}  // namespace

std::optional<Class> find_class(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  for (const NamedClass& known : kClasses) {
    if (known.name == name) return known.kind;
  }
  return std::nullopt;
}

Json default_tokens(Class kind) {
  const char* end = "<|endoftext|>";
  if (kind == Class::gpt2) return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (is_qwen(kind)) return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
  if (kind == Class::llama) return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (kind == Class::gemma) {
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  }
  return Json::object();
}

Class choose_class(const Json& settings, const Json& model_config) {
  const std::string model_type = text_member(model_config, "model_type");
  if (const std::optional<Class> imposed = imposed_class(model_type)) return *imposed;
  std::string stated = text_member(settings, "tokenizer_class");
  if (stated.empty()) stated = text_member(model_config, "tokenizer_class");
  return stated.empty() ? usual_class(model_type) : named_class(stated);
}

std::string class_to_state(const Json& settings, const Json& model_config) {
  const std::string model_type = text_member(model_config, "model_type");
  const std::string stated = text_member(settings, "tokenizer_class");
  std::optional<Class> chosen = imposed_class(model_type);
  if (!chosen && stated.empty()) {
    if (std::string of_model = text_member(model_config, "tokenizer_class"); !of_model.empty()) return of_model;
    chosen = usual_class(model_type);
  }
  if (!chosen || chosen == (stated.empty() ? Class::plain : find_class(stated))) return "";
  return str(std::ranges::find(kClasses, *chosen, &NamedClass::kind)->name, chosen == Class::qwen3_5 ? "" : "Fast");
}

bool must_state_class(const Json& model_config) {
  return imposed_class(text_member(model_config, "model_type")) == Class::qwen3_5;
}

bool fixes_mistral_pattern(const Json& settings, const Json& model_config, size_t vocabulary_size) {
  constexpr size_t kLargestUnfixed = 100'000;
  if (member(settings, "fix_mistral_regex") != true || vocabulary_size <= kLargestUnfixed) return false;
  const std::string version = text_member(model_config, "transformers_version");
  const std::string model_type = text_member(model_config, "model_type");
  const bool is_before_5 =
      version.starts_with("4.") || version.starts_with("5.0.0.dev") || version.starts_with("5.0.0rc");
  return version.empty() ||
         (is_before_5 && (model_type == "mistral" || model_type == "mistral3" || model_type == "ministral"));
}

}  // namespace longhaul::text::bpe

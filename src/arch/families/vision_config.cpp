#include "arch/families/vision_config.hpp"

#include "longhaul/base/text.hpp"

namespace longhaul::families {
namespace {

constexpr const char* kSection = "vision_config";
constexpr int64_t kLargestCount = 4096;

Json section_of(const Fields& outer, const char* defaults) {
  Json section = Json::parse(defaults);
  if (!outer.has(kSection)) return section;
  if (!outer.raw(kSection).is_object()) outer.reject(kSection, "it must be a mapping");
  for (const auto& [name, value] : outer.raw(kSection).items()) {
    if (!value.is_null()) section[name] = value;
  }
  return section;
}

}  // namespace

VisionConfig::VisionConfig(const Fields& outer, const char* defaults)
    : json_(section_of(outer, defaults)), fields_(json_, str(outer.where(), ", ", kSection)) {}

int64_t VisionConfig::count(const char* field) const {
  const int64_t value = fields_.whole(field, 1);
  if (value > kLargestCount) fields_.reject(field, str("the limit is ", kLargestCount));
  return value;
}

TowerSpec VisionConfig::begin_tower(const char* heads_field, const char* channels_field) const {
  TowerSpec tower{.pictures = {.patch = static_cast<int32_t>(count("patch_size"))},
                  .width = fields_.whole("hidden_size", 1),
                  .heads = count(heads_field)};
  if (tower.width % (2 * tower.heads) != 0) {
    fields_.reject(heads_field, str("it must divide hidden_size, ", tower.width, ", into heads of an even size"));
  }
  if (fields_.whole(channels_field, 1, 3) != 3) fields_.reject(channels_field, "only 3 is supported");
  if (fields_.has("attention_dropout") && fields_.raw("attention_dropout") != 0) {
    fields_.reject("attention_dropout", "only 0 is supported");
  }
  const std::string activation = fields_.word("hidden_act", "gelu_pytorch_tanh");
  tower.exact_gelu = activation == "gelu";
  if (!tower.exact_gelu && activation != "gelu_pytorch_tanh" && activation != "gelu_new") {
    fields_.reject("hidden_act", "only gelu and gelu_pytorch_tanh are supported");
  }
  return tower;
}

int32_t picture_token(const Fields& outer, const char* field, int64_t fallback, const ModelSpec& model) {
  const int64_t token = outer.whole(field, 0, fallback);
  if (token >= model.vocab_size) outer.reject(field, str("vocab_size is ", model.vocab_size));
  return static_cast<int32_t>(token);
}

}  // namespace longhaul::families

#include "longhaul/checkpoint/recorded_keys.hpp"

#include <array>

#include "longhaul/base/log.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"
#include "config/keys.hpp"

namespace longhaul::checkpoint {
namespace {

constexpr int64_t kFormat = 1;
constexpr std::string_view kRope = "rope_scaling", kLength = "max_model_len", kUsesTemplate = "use_chat_template";
constexpr const char* kNewTokens = "new_special_tokens";
constexpr std::array kRecorded{"rope_scaling",      "system",     "chat_template_kwargs",
                               "use_chat_template", "max_pixels", "do_image_splitting",
                               "max_model_len",     kNewTokens};

// A merged model has the quantized values already.
std::vector<const char*> recorded_keys(bool of_quantized_base) {
  std::vector<const char*> names(kRecorded.begin(), kRecorded.end());
  if (of_quantized_base) names.insert(names.end(), kQuantizationKeys.begin(), kQuantizationKeys.end());
  return names;
}

}  // namespace

std::string recorded_keys_text(const Definition& run, bool is_adapter) {
  Json json{{"format_version", kFormat}};
  const auto bits = run.find(kQuantizationKeys.front());
  for (const char* name : recorded_keys(is_adapter && bits != run.end() && bits->second == "4")) {
    const auto found = run.find(name);
    if (found == run.end() || found->second == "null" || found->second == "[]") continue;
    if ((name == kRope || name == kLength) && !is_adapter) continue;
    if (name == kUsesTemplate && found->second == "true") continue;
    json[name] = Json::parse(found->second);
  }
  return json.size() > 1 ? json.dump(2) + '\n' : "";
}

RunConfig with_recorded_keys(RunConfig run, const std::filesystem::path& directory) {
  const std::filesystem::path file = directory / kRecordedKeysName;
  const Json json = read_json_if_present(file);
  refuse_newer_format(file.string(), json.value("format_version", Json(kFormat)), kFormat);
  const bool asks_for_template = !run.chat_template.empty() || run.given.contains("chat_template_kwargs");
  for (const char* name : recorded_keys(true)) {
    const Key* key = find_key(name);
    if (key == nullptr || !json.contains(name)) continue;
    if (name == kUsesTemplate && asks_for_template) continue;
    RunConfig recorded = run;
    const bool is_scalar = json[name].is_boolean() || json[name].is_number();  // which bindings take as text
    const Json value = is_scalar ? Json(json[name].dump()) : json[name];
    if (!key->binding.set(recorded, value)) refuse(file.string(), ": ", name, " must be ", key->binding.accepts);
    if (key->binding.get(recorded) != key->binding.get(run)) {
      if (run.given.contains(name)) continue;
      log::info("note: ", name, " is taken from ", file.string());
      run = recorded;
    }
    if (name == kRope) run.rope_is_inherited = true;
  }
  return run;
}

std::vector<std::string> new_tokens_of(const Definition& run) {
  const auto found = run.find(kNewTokens);
  return found != run.end() ? Json::parse(found->second).get<std::vector<std::string>>() : std::vector<std::string>();
}

std::vector<std::string> recorded_new_tokens(const std::filesystem::path& directory) {
  RunConfig run;
  find_key(kNewTokens)->binding.set(run, read_json_if_present(directory / kRecordedKeysName).value(kNewTokens, Json()));
  return run.new_special_tokens;
}

}  // namespace longhaul::checkpoint

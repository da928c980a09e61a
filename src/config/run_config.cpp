#include "longhaul/config/run_config.hpp"

#include <algorithm>

#include "longhaul/base/error.hpp"

#include "config/keys.hpp"
#include "config/settings.hpp"

namespace longhaul {
namespace {

// Rewrites `deepspeed: zeroN` as the keys that it stands for.
std::vector<Setting> expand_deepspeed(std::vector<Setting> settings) {
  const auto found = std::ranges::find(settings, "deepspeed", &Setting::name);
  if (found == settings.end()) return settings;
  const Setting preset = std::move(*found);
  settings.erase(found);
  if (preset.value.is_null()) return settings;
  const std::vector<std::string> presets{"zero0", "zero1", "zero2", "zero3", "zero2_offload", "zero3_offload"};
  const std::string word = preset.value.is_string() ? preset.value.get<std::string>() : "";
  if (std::ranges::count(presets, word) == 0) refuse(preset.origin, ": deepspeed must be one of ", join(presets));
  const std::string stage = word.substr(4, 1);
  const auto other = std::ranges::find(settings, "zero_stage", &Setting::name);
  if (other != settings.end() && other->value != stage) {
    refuse(preset.origin, ": deepspeed: ", word, " contradicts zero_stage; give only one");
  }
  settings.push_back({"zero_stage", stage, preset.origin});
  if (word.ends_with("offload")) settings.insert(settings.begin(), {"offload_optimizer", "true", preset.origin});
  return settings;
}

void take_format_version(std::vector<Setting>& settings) {
  const auto found = std::ranges::find(settings, kVersionKey, &Setting::name);
  if (found == settings.end()) return;
  if (found->value != std::to_string(kConfigFormatVersion)) {
    refuse(found->origin, ": ", kVersionKey, " is ", found->value.dump(), ", but this longhaul reads only ",
           kConfigFormatVersion);
  }
  settings.erase(found);
}

void refuse_unknown_keys(const std::vector<Setting>& settings) {
  std::vector<std::string> complaints;
  for (const Setting& setting : settings) {
    if (find_key(setting.name) != nullptr) continue;
    const std::string guess = nearest(setting.name, key_names());
    complaints.push_back(str(setting.origin, ": unknown key ", setting.name,
                             guess.empty() ? "; `longhaul --help` lists the keys" : "; did you mean " + guess + "?"));
  }
  if (!complaints.empty()) refuse(join(complaints, "\n       "));
}

void apply_setting(const Setting& setting, RunConfig& config) {
  const Binding& binding = find_key(setting.name)->binding;
  if (!binding.set(config, setting.value)) {
    refuse(setting.origin, ": ", setting.name, " must be ", binding.accepts, ", not ",
           setting.value.is_null() ? "empty" : setting.value.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  if (binding.get(config).is_null()) {
    config.given.erase(setting.name);
  } else {
    config.given.insert(setting.name);
  }
}

void check_combinations(const RunConfig& config) {
  if (config.warmup_steps > 0 && config.warmup_ratio > 0) refuse("give warmup_steps or warmup_ratio, not both");
  if (config.min_lr > config.learning_rate) {
    refuse("min_lr (", config.min_lr, ") must not be above learning_rate (", config.learning_rate, ")");
  }
  if (config.min_lr > 0 && config.lr_scheduler_type.starts_with("constant")) {
    refuse("min_lr has no effect with a constant lr_scheduler_type; remove it, or choose cosine or linear");
  }
  if (config.lr_scheduler_type == "constant" && (config.warmup_steps > 0 || config.warmup_ratio > 0)) {
    refuse(config.warmup_steps > 0 ? "warmup_steps" : "warmup_ratio",
           " has no effect with lr_scheduler_type: constant; set it to 0, or choose constant_with_warmup");
  }
  const std::map<std::string, std::string> defining = defining_keys(config);
  for (const std::string& name : config.resume_allow_changes) {
    if (name != "dataset" && name != "model" && name != "max_steps" && !defining.contains(name)) {
      refuse("resume_allow_changes: ", name, " is not a key that a resumed run checks; see `longhaul --help`");
    }
  }
}

}  // namespace

RunConfig default_config() {
  RunConfig config;
  for (const std::string& name : key_names()) {
    const std::string& value = find_key(name)->default_value;
    apply_setting({name, value.empty() ? Json() : Json(value), "defaults"}, config);
  }
  config.given.clear();
  return config;
}

RunConfig load_config(const CommandLine& line) {
  if (line.positional.size() > 1) {
    refuse("unexpected argument ", line.positional[1], "; give one config file, and keys as --key value");
  }
  std::vector<Setting> settings;
  if (!line.positional.empty()) settings = expand_deepspeed(read_settings(line.positional.front()));
  for (Setting& flag : expand_deepspeed(flag_settings(line))) settings.push_back(std::move(flag));
  take_format_version(settings);
  refuse_unknown_keys(settings);

  RunConfig config = default_config();
  for (const Setting& setting : settings) apply_setting(setting, config);
  if (config.resume_from_checkpoint.empty()) config.resume_from_checkpoint = "auto";
  if (config.tuner_type == "lora" && !config.given.contains("learning_rate")) config.learning_rate = 1e-4;
  check_combinations(config);
  return config;
}

}  // namespace longhaul

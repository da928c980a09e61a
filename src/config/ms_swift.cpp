#include "config/ms_swift.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"

#include "config/bindings.hpp"
#include "config/ms_swift_keys.hpp"
#include "config/yaml.hpp"

namespace longhaul::ms_swift {
namespace {

// Whether `value` is `word`, in any spelling of a truth or a number. Python's None is also "none".
bool says(const Json& value, const std::string& word) {
  if (value.is_null()) return word == "none";
  if (!value.is_string()) return false;
  if (word == "true" || word == "false") return bind::parse_boolean(value) == (word == "true");
  if (const std::optional<double> number = bind::parse_real(word)) return bind::parse_real(value) == number;
  return lowered(value) == word;
}

bool is_unset(const Json& value) { return says(value, "none") || (value.is_structured() && value.empty()); }

void expand_deepspeed(const Setting& preset, std::vector<Setting>& out, Complaints& complaints) {
  const std::vector<std::string> presets{"zero0", "zero1", "zero2", "zero3", "zero2_offload", "zero3_offload"};
  const auto word = std::ranges::find_if(presets, [&](const std::string& known) { return says(preset.value, known); });
  if (word == presets.end()) {
    return complaints.add(preset.name, preset.origin, ": deepspeed must be one of ", join(presets));
  }
  out.push_back({"zero_stage", word->substr(4, 1), preset.origin, preset.name});
  // First, so that the key itself wins.
  if (word->ends_with("offload")) out.insert(out.begin(), {"offload_optimizer", "true", preset.origin});
}

void expand_scheduler(const Setting& arguments, std::vector<Setting>& out, Complaints& complaints) {
  static const std::map<std::string, std::string> keys{{"min_lr", "min_lr"},
                                                       {"min_lr_rate", "min_lr_ratio"},
                                                       {"min_lr_ratio", "min_lr_ratio"},
                                                       {"num_decay_steps", "lr_wsd_decay_iters"},
                                                       {"num_stable_steps", "lr_wsd_stable_iters"},
                                                       {"warmup_type", "lr_wsd_warmup_style"},
                                                       {"decay_type", "lr_wsd_decay_style"}};
  Json value = arguments.value;
  if (value.is_string()) value = parse_yaml_value(value, arguments.name);  // ms-swift also takes JSON in quotes
  if (!value.is_object())
    return complaints.add(arguments.name, arguments.origin, ": ", arguments.name, " must be a mapping");
  for (const auto& [name, given] : value.items()) {
    if (given.is_null() || (name == "num_cycles" && given == 0.5)) continue;
    if (!keys.contains(name) || given.is_structured()) {
      return complaints.add(arguments.name, arguments.origin, ": ", arguments.name, " may hold only ",
                            join(keys | std::views::keys), " and num_cycles: 0.5");
    }
    out.push_back({keys.at(name), given.is_string() ? given : Json(given.dump()), arguments.origin,
                   str(arguments.name, '.', name)});
  }
}

// False if the value is none of the spelling's words.
bool reword(const Spelling& spelling, Json& value) {
  const auto pair = std::ranges::find_if(spelling.words, [&](const auto& words) { return says(value, words.first); });
  if (pair != spelling.words.end()) value = pair->second;
  return pair != spelling.words.end();
}

void respell(Setting setting, const Spelling& spelling, std::vector<Setting>& out, Complaints& complaints) {
  if (spelling.name == spelling.key) {
    if (setting.value.is_array()) {
      for (Json& item : setting.value) reword(spelling, item);
    } else {
      reword(spelling, setting.value);
    }
    return out.push_back(std::move(setting));
  }
  if (setting.value.is_null()) return;
  if (spelling.words.empty() || reword(spelling, setting.value)) {
    return out.push_back({spelling.key, setting.value, setting.origin, setting.name});
  }
  std::vector<std::string> theirs;
  theirs.reserve(spelling.words.size());
  for (const auto& words : spelling.words) theirs.push_back(words.first);
  complaints.add(setting.name, setting.origin, ": ", setting.name, " must be one of ", join(theirs), ", not ",
                 setting.written_value());
}

// Nothing for a bad value, which gets a complaint of its own.
std::optional<Json> meaning(const Setting& setting) {
  const Binding& binding = find_key(setting.name)->binding;
  RunConfig config;
  return binding.set(config, setting.value) ? std::optional(binding.get(config)) : std::nullopt;
}

void check_spellings_agree(const std::vector<Setting>& settings, Complaints& complaints) {
  for (const Setting& theirs : settings) {
    if (theirs.spelling.empty()) continue;
    // The last, since an earlier one is only what a preset implies. Two of their names may stand for one key too.
    const auto ours = std::find_if(settings.rbegin(), settings.rend(), [&](const Setting& other) {
      return other.name == theirs.name && other.spelling != theirs.spelling;
    });
    if (ours == settings.rend()) continue;
    const std::optional<Json> one = meaning(theirs), other = meaning(*ours);
    if (!one || !other || *one == *other) continue;
    complaints.add(theirs.spelling, theirs.origin, ": ", theirs.spelling, " contradicts ", ours->written_name(),
                   ours->spelling.empty() ? ", which it stands for" : "", "; give only one");
  }
}

bool is_as_fixed(const Setting& setting, const FixedKeys& fixed, const RunConfig& config) {
  const Json& value = setting.value.is_array() && setting.value.size() == 1 ? setting.value.front() : setting.value;
  const std::string implied = fixed.value_given ? fixed.value_given(config) : "";
  return is_unset(value) || (!implied.empty() && says(value, implied)) ||
         std::ranges::any_of(fixed.values, [&](const std::string& word) { return says(value, word); });
}

bool is_for_megatron(const std::vector<Setting>& settings) {
  return std::ranges::any_of(settings, is_only_megatrons, &Setting::written_name);
}

}  // namespace

void drop_replaced_preset(std::vector<Setting>& file, const std::vector<Setting>& flags) {
  const auto is_preset = [](const Setting& setting) { return setting.name == kDeepSpeed; };
  if (std::ranges::any_of(flags, is_preset)) std::erase_if(file, is_preset);
}

std::vector<Setting> translate(const std::vector<Setting>& settings, Complaints& complaints) {
  std::vector<Setting> out;
  for (const Setting& setting : settings) {
    if (setting.name == kDeepSpeed) {
      if (!is_unset(setting.value)) expand_deepspeed(setting, out, complaints);
    } else if (setting.name == kSchedulerArguments) {
      if (!is_unset(setting.value)) expand_scheduler(setting, out, complaints);
    } else if (const Spelling* spelling = find_spelling(setting.name)) {
      respell(setting, *spelling, out, complaints);
    } else {
      out.push_back(setting);
    }
  }
  check_spellings_agree(out, complaints);
  return out;
}

void check_fixed(const std::vector<Setting>& settings, const RunConfig& config, Complaints& complaints) {
  for (auto setting = settings.begin(); setting != settings.end(); ++setting) {
    const FixedKeys* fixed = find_fixed(setting->name);
    const bool flag_wins = std::ranges::count(setting + 1, settings.end(), setting->name, &Setting::name) > 0;
    if (fixed == nullptr || flag_wins || is_as_fixed(*setting, *fixed, config)) continue;
    complaints.add(
        setting->name, setting->origin, ": ", setting->name,
        fixed->values.empty() && !fixed->value_given ? " is not supported" : " cannot be " + setting->written_value(),
        ". ", fixed->advice);
  }
}

void count_expert_ranks(const std::vector<Setting>& settings, RunConfig& config) {
  std::optional<int64_t>& experts = config.expert_model_parallel_size;
  const auto splits_experts = [](const Setting& setting) {
    return setting.name == "expert_tensor_parallel_size" && !is_unset(setting.value) && !says(setting.value, "1");
  };
  if (!experts || !is_for_megatron(settings) || std::ranges::any_of(settings, splits_experts)) return;
  const int64_t shared = std::gcd(*experts, config.tensor_model_parallel_size.value_or(1));
  if (shared == 1) return;
  log::info("note: Megatron's expert_model_parallel_size of ", *experts, " counts tensor ranks, and is ",
            *experts / shared, " here");
  *experts /= shared;
}

void note_ignored(const std::vector<Setting>& settings) {
  std::set<std::string> names;
  for (const Setting& setting : settings) {
    if (find_ignored(setting.name) != nullptr) names.insert(setting.name);
  }
  if (!names.empty()) log::info("note: these keys of ms-swift have no effect here: ", join(names));
}

std::set<std::string> own_keys(const std::vector<Setting>& settings) {
  std::set<std::string> names;
  if (is_for_megatron(settings)) return names;
  for (const Setting& setting : settings) {
    if (find_key(setting.name) == nullptr && setting.name != "hub_token") names.insert(setting.name);  // fetch has that
  }
  return names;
}

void check_tuner_is_meant(const RunConfig& config) {
  if (config.ms_swift_keys.empty() || config.given.contains("tuner_type") || config.has_begun) return;
  if (!config.adapters.empty()) return;
  refuse("tuner_type is not set, and the config has keys of ms-swift (", join(config.ms_swift_keys),
         "). `swift sft` would train LoRA adapters, and longhaul all the weights, for which LoRA's learning rate is ",
         "ten times too high. Say which is meant: tuner_type: lora, or tuner_type: full");
}

}  // namespace longhaul::ms_swift

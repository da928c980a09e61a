#include "longhaul/config/run_config.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "config/combinations.hpp"
#include "config/config_text.hpp"
#include "config/dataset_keys.hpp"
#include "config/keys.hpp"
#include "config/ms_swift.hpp"
#include "config/ms_swift_keys.hpp"
#include "config/new_tokens.hpp"
#include "config/objective_keys.hpp"
#include "config/schedule_keys.hpp"
#include "config/settings.hpp"

namespace longhaul {
namespace {

void take_format_version(std::vector<Setting>& settings) {
  const auto found = std::ranges::find(settings, kVersionKey, &Setting::name);
  if (found == settings.end()) return;
  if (found->value != std::to_string(kConfigFormatVersion)) {
    refuse(found->origin, ": ", kVersionKey, " is ", found->written_value(), ", but this longhaul reads only ",
           kConfigFormatVersion);
  }
  settings.erase(found);
}

// The file's, then the flags'.
std::vector<Setting> gather_settings(const CommandLine& line, Complaints& complaints) {
  const std::vector<Setting> flags = flag_settings(line);
  std::vector<Setting> settings;
  if (line.positional.size() > 1) {
    complaints.add("", "unexpected argument ", line.positional[1], "; give one config file, and keys as --key value");
  } else if (!line.positional.empty()) {
    std::vector<Setting> written = read_settings(line.positional.front());
    ms_swift::drop_replaced_preset(written, flags);
    settings = ms_swift::translate(written, complaints);
  }
  for (Setting& flag : ms_swift::translate(flags, complaints)) settings.push_back(std::move(flag));
  take_format_version(settings);
  return settings;
}

void complain_of_unknown(const Setting& setting, Complaints& complaints) {
  constexpr size_t longest_typo = 100;
  std::vector<std::string> names = key_names();
  for (const ms_swift::Spelling& spelling : ms_swift::spellings()) names.push_back(spelling.name);
  const std::string guess = nearest(lowered(setting.name.substr(0, longest_typo)), names);
  complaints.add(setting.name, setting.origin, ": unknown key ", setting.name,
                 guess.empty() ? "; `longhaul help keys` lists the keys" : "; did you mean " + guess + "?");
}

// A bad value changes nothing.
void apply_setting(const Setting& setting, RunConfig& config, Complaints& complaints) {
  const Binding& binding = find_key(setting.name)->binding;
  if (RunConfig trial; !binding.set(trial, setting.value)) {
    return complaints.add(setting.written_name(), setting.origin, ": ", setting.written_name(), " must be ",
                          binding.accepts, ", not ", setting.written_value());
  }
  binding.set(config, setting.value);
  if (binding.get(config).is_null()) {
    config.given.erase(setting.name);
  } else {
    config.given.insert(setting.name);
  }
}

void expand_paths(RunConfig& config) {
  for (std::string* path : {&config.output_dir, &config.cache_dir, &config.resume_from_checkpoint,
                            &config.chat_template, &config.ref_model, &config.teacher_model}) {
    *path = expand_home(*path);
  }
  for (std::vector<std::string>* paths : {&config.dataset, &config.val_dataset, &config.adapters}) {
    std::ranges::transform(*paths, paths->begin(), expand_home);
  }
  if (config.system && config.system->ends_with(".txt")) config.system = expand_home(*config.system);
}

// As in ms-swift. From here on the text stands for the file, so a run notices a change in it.
void read_system_file(RunConfig& config, Complaints& complaints) {
  if (!config.system || !config.system->ends_with(".txt")) return;
  if (!std::filesystem::is_regular_file(examine_path(*config.system))) {
    return complaints.add("system", "system ends in .txt, so it names a file, but there is no ", *config.system);
  }
  std::string text = read_config_text(*config.system);
  if (is_wide_yaml(text)) return complaints.add("system", "system: ", *config.system, " is not UTF-8; save it as that");
  config.system = std::move(text);
}

}  // namespace

RunConfig default_config() {
  RunConfig config;
  Complaints complaints;
  for (const std::string& name : key_names()) {
    const std::string& value = find_key(name)->default_value;
    apply_setting({name, value.empty() ? Json() : Json(value), "defaults"}, config, complaints);
  }
  complaints.refuse_if_any();
  config.given.clear();
  return config;
}

RunConfig load_config(const CommandLine& line) {
  Complaints complaints;
  const std::vector<Setting> settings = gather_settings(line, complaints);
  RunConfig config = default_config();
  for (const Setting& setting : settings) {
    if (find_key(setting.name) != nullptr) {
      apply_setting(setting, config, complaints);
    } else if (ms_swift::find_ignored(setting.name) == nullptr && ms_swift::find_fixed(setting.name) == nullptr) {
      complain_of_unknown(setting, complaints);
    }
  }
  if (config.resume_from_checkpoint.empty()) config.resume_from_checkpoint = "auto";
  if (config.tuner_type == "lora" && !config.given.contains("learning_rate")) config.learning_rate = 1e-4;
  if (!config.target_parameters.empty() && !config.given.contains("lora_dropout")) config.lora_dropout = 0;
  if ((config.per_device_train_batch_size || config.gradient_accumulation_steps) && !config.given.contains("packing")) {
    config.packing = config.packing_strategy == "concat";  // else the batch counts samples, as in ms-swift
  }
  if (!config.packing && config.packing_length == config.max_length) {  // as ms-swift's args.json has them
    config.packing_length.reset();
    config.given.erase("packing_length");
  }
  for (std::string& service : config.report_to) service = lowered(service);
  settle_dataset_keys(settings, config, complaints);
  settle_objective(config);
  expand_paths(config);
  read_system_file(config, complaints);
  read_new_tokens(config, complaints);

  ms_swift::check_fixed(settings, config, complaints);
  settle_schedule(settings, config, complaints);
  check_combinations(config, settings, complaints);
  check_objective(config, complaints);
  complaints.refuse_if_any();
  ms_swift::count_expert_ranks(settings, config);
  ms_swift::note_ignored(settings);
  config.ms_swift_keys = ms_swift::own_keys(settings);
  return config;
}

}  // namespace longhaul

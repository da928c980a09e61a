#include "longhaul/io/hub_fetch.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/hub_cache.hpp"

#include "base/json.hpp"
#include "io/hub_repository.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* single_weights = "model.safetensors";
constexpr const char* weights_index = "model.safetensors.index.json";
constexpr std::array small_files{"config.json",           "generation_config.json",  "tokenizer.json",
                                 "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                                 "chat_template.jinja",   "chat_template.json"};

constexpr const char* templates_folder = "additional_chat_templates";

constexpr const char *adapter_config = "adapter_config.json", *adapter_weights = "adapter_model.safetensors";
constexpr const char* recorded_keys = "longhaul.json";  // of an export

// Shard names come from the server.
bool is_plain_name(const std::string& name) {
  const auto is_safe = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, is_safe);
}

std::set<std::string> shard_names(const fs::path& index) {
  std::set<std::string> names;
  const Json shards = read_json_object(index).value("weight_map", Json());
  for (const Json& name : shards) {
    if (!name.is_string() || !is_plain_name(name))
      refuse(index.string(), " names the shard ", name.dump(), ", which is not a plain file name");
    names.insert(name.get<std::string>());
  }
  if (names.empty()) refuse(index.string(), " names no shard");
  return names;
}

bool has_weights(const fs::path& directory) {
  if (fs::exists(directory / single_weights)) return true;
  return fs::exists(directory / weights_index) &&
         std::ranges::all_of(shard_names(directory / weights_index),
                             [&](const auto& name) { return fs::exists(directory / name); });
}

// Where the cache notes, with an empty file, that a commit has no file of some name.
fs::path absences(const fs::path& snapshot) {
  return snapshot.parent_path().parent_path() / ".no_exist" / snapshot.filename();
}

bool has_small_files(const fs::path& snapshot) {
  if (!fs::exists(snapshot / "preprocessor_config.json") && !fs::exists(snapshot / "processor_config.json") &&
      read_json_object(snapshot / "config.json").contains("vision_config")) {
    return false;
  }
  return std::ranges::all_of(small_files, [&](const char* name) {
    return fs::exists(snapshot / name) || fs::exists(absences(snapshot) / name);
  });
}

bool is_further_template(const fs::path& name) {
  return name.parent_path() == templates_folder && name.extension() == ".jinja" && is_plain_name(name.filename());
}

void require_safetensors(const std::string& id, const std::map<std::string, HubFile>& files) {
  if (files.contains(single_weights) || files.contains(weights_index)) return;
  if (files.contains("pytorch_model.bin") || files.contains("pytorch_model.bin.index.json")) {
    refuse(id, " has only pickled weights, which longhaul does not read; convert them with transformers, ",
           "AutoModelForCausalLM.from_pretrained(\"", id,
           "\").save_pretrained(DIR), save the tokenizer there too, and set model to DIR");
  }
  refuse(id, " has neither ", single_weights, " nor ", weights_index, "; choose a model in transformers' format");
}

void download_weights(const std::string& id, HubRepository& hub) {
  if (hub.files().contains(single_weights)) return hub.download(single_weights);
  hub.download(weights_index);
  for (const std::string& name : shard_names(hub.snapshot() / weights_index)) {
    if (!hub.files().contains(name)) refuse(id, " lacks ", name, ", which its ", weights_index, " names");
    hub.download(name);
  }
}

fs::path download_model(const std::string& id, bool with_weights, const CheckConfig& check) {
  HubRepository hub(HubKind::model, id);
  if (hub.list("", templates_folder)) hub.list(templates_folder);
  const std::map<std::string, HubFile>& files = hub.files();
  const bool is_adapter = !files.contains("config.json");
  if (is_adapter && !files.contains(adapter_config)) {
    refuse(id, " has no config.json; choose a model in transformers' format");
  }
  if (is_adapter && !files.contains(adapter_weights)) {
    refuse(id, " has no ", adapter_weights, "; load the adapter with PEFT and save it again");
  }
  if (with_weights && !is_adapter) require_safetensors(id, files);

  for (const char* name : small_files) {
    if (files.contains(name)) hub.download(name);
  }
  for (const auto& [name, file] : files) {
    const bool is_a_processors = is_plain_name(name) && name.ends_with("processor_config.json");
    if (is_further_template(name) || is_a_processors || name == recorded_keys) hub.download(name);
  }
  if (is_adapter) {
    hub.download(adapter_weights);
    hub.download(adapter_config);
  } else if (with_weights) {
    check(hub.snapshot() / "config.json");
    download_weights(id, hub);
  }

  fs::create_directories(absences(hub.snapshot()));
  for (const char* name : small_files) {
    if (!files.contains(name)) write_file(absences(hub.snapshot()) / name, "");
  }
  hub.publish_as_main();  // last, since this is what makes the snapshot visible
  return hub.snapshot();
}

}  // namespace

fs::path fetch_model(const std::string& model, bool with_weights, const CheckConfig& check) {
  if (fs::path adapter = locate_adapter(model); fs::exists(adapter / adapter_weights)) return adapter;
  if (!is_model_id(model) || fs::exists(fs::path(model) / "config.json")) return find_model(model);
  const std::optional<fs::path> cached = look_for_model(model);
  const bool usable = cached && (!with_weights || has_weights(*cached));
  const bool from_modelscope = cached && cached->parent_path() != hub_repository(model) / "snapshots";
  if (usable && (from_modelscope || has_small_files(*cached))) return *cached;
  try {
    return download_model(model, with_weights, check);
  } catch (const HubUnreachable&) {
    // Another program filled the cache, and did not note which files the model lacks.
    if (!usable || !fs::exists(*cached / "tokenizer.json")) throw;
    log::warn("using the cached ", model, " without asking the hub whether it has more files");
    return *cached;
  }
}

}  // namespace longhaul::io

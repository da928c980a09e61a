#include "longhaul/store/adapter.hpp"

#include <algorithm>
#include <set>

#include "longhaul/base/error.hpp"
#include "longhaul/io/files.hpp"

#include "base/json.hpp"

namespace longhaul::store {
namespace {

namespace fs = std::filesystem;

// Settings that leave the mathematics alone, or whose effect shows in which tensors there are.
bool is_harmless(const std::string& key) {
  static const std::set<std::string> keys{"auto_mapping",
                                          "base_model_name_or_path",
                                          "exclude_modules",
                                          "inference_mode",
                                          "init_lora_weights",
                                          "layers_pattern",
                                          "layers_to_transform",
                                          "lora_alpha",
                                          "lora_dropout",
                                          "lora_dtype",
                                          "lorap_emb_lr",
                                          "lorap_lr_ratio",
                                          "megatron_core",
                                          "modules_to_save",
                                          "peft_type",
                                          "peft_version",
                                          "qalora_group_size",
                                          "r",
                                          "revision",
                                          "target_modules",
                                          "task_type",
                                          "use_rslora",
                                          "eva_config"};
  return keys.contains(key);
}

bool is_off(const Json& value) { return value.empty() || value == false || value == "none"; }

void refuse_variants(const Json& json, const std::string& where) {
  if (json.value("peft_type", Json()) != "LORA") refuse(where, ": peft_type must be LORA");
  for (const auto& [key, value] : json.items()) {
    if (!is_harmless(key) && !is_off(value))
      refuse(where, ": ", key, " is ", value.dump(), ", which longhaul does not support");
  }
  const Json start = json.value("init_lora_weights", Json(true));
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    refuse(where, ": init_lora_weights is ", start.dump(),
           ", which changes the base model; convert it to a plain LoRA adapter with PEFT");
  }
}

fs::path weights_file(const fs::path& directory) {
  if (!fs::exists(directory / kAdapterConfigName)) {
    refuse(
        "adapters: ", directory.string(), " has no ", kAdapterConfigName,
        "; give a LoRA run's final/, what `longhaul export` makes of its checkpoint, or a directory that PEFT saved");
  }
  if (!fs::exists(directory / kAdapterWeightsName)) {
    refuse("adapters: ", directory.string(), " has no ", kAdapterWeightsName,
           "; save it with PEFT's safe_serialization");
  }
  return directory / kAdapterWeightsName;
}

// A short name stands for its module in every layer, so it serves only if the config, too, has it.
std::vector<std::string> adapted_modules(const std::vector<TensorInfo>& tensors,
                                         const std::vector<std::string>& named) {
  std::set<std::string> modules;
  for (const TensorInfo& tensor : tensors) {
    if (!tensor.name.ends_with(kLoraDown)) continue;
    const std::string module = tensor.name.substr(0, tensor.name.size() - kLoraDown.size());
    const std::string last_word = module.substr(module.rfind('.') + 1);
    modules.insert(std::ranges::count(named, last_word) > 0 ? last_word : module);
  }
  return {modules.begin(), modules.end()};
}

}  // namespace

std::string to_json(const AdapterConfig& config) {
  const Tuning& tuning = config.tuning;
  const auto whole_alpha = static_cast<int64_t>(tuning.alpha);
  const Json json{
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", config.base_model},
      {"r", tuning.rank},
      {"lora_alpha", static_cast<double>(whole_alpha) == tuning.alpha ? Json(whole_alpha) : Json(tuning.alpha)},
      {"lora_dropout", tuning.dropout},
      {"use_rslora", tuning.rslora},
      {"bias", "none"},
      {"target_modules", tuning.target_modules},
      {"modules_to_save", tuning.modules_to_save.empty() ? Json() : Json(tuning.modules_to_save)},
      {"inference_mode", true}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

AdapterConfig parse_adapter_config(const std::string& json, const std::string& where) {
  AdapterConfig config;
  Tuning& tuning = config.tuning;
  try {
    const Json fields = Json::parse(json);
    refuse_variants(fields, where);
    const auto names = [&](const char* key) {
      const Json value = fields.value(key, Json());
      return value.is_array() ? value.get<std::vector<std::string>>() : std::vector<std::string>();
    };
    tuning = {fields.value("r", int64_t{8}),     fields.value("lora_alpha", 8.0), fields.value("lora_dropout", 0.0),
              fields.value("use_rslora", false), names("target_modules"),         names("modules_to_save")};
    const bool skips_layers =
        !is_off(fields.value("layers_to_transform", Json())) || !is_off(fields.value("exclude_modules", Json()));
    if (skips_layers) tuning.target_modules.clear();
    const Json base = fields.value("base_model_name_or_path", Json());
    if (base.is_string()) config.base_model = base;
  } catch (const Json::exception& error) {
    refuse(where, ": ", error.what());
  }
  if (tuning.rank < 1 || tuning.alpha <= 0 || tuning.dropout < 0 || tuning.dropout >= 1) {
    refuse(where, ": r and lora_alpha must be positive, and lora_dropout from 0 to below 1");
  }
  return config;
}

Adapter::Adapter(const fs::path& directory)
    : weights_(weights_file(directory)),
      config_(parse_adapter_config(io::read_file(directory / kAdapterConfigName), directory / kAdapterConfigName)) {
  for (TensorInfo tensor : weights_.tensors()) {
    if (!tensor.name.starts_with(kAdapterPrefix))
      refuse("adapters: ", directory.string(), " has ", tensor.name, ", which PEFT would not load");
    tensor.name.erase(0, std::string_view(kAdapterPrefix).size());
    tensors_.push_back(std::move(tensor));
  }
  config_.tuning.target_modules = adapted_modules(tensors_, config_.tuning.target_modules);
}

bool Adapter::has(const std::string& name) const { return std::ranges::count(tensors_, name, &TensorInfo::name) > 0; }

void Adapter::read(const std::string& name, const Box& box, float* out) const {
  weights_.read(kAdapterPrefix + name, box, out);
}

void merge_adapter(const Tuning& tuning, const ReadTensor& read_adapter, const std::string& name, const Box& box,
                   float* values) {
  const std::string module = name.substr(0, name.rfind('.'));
  if (!name.ends_with("_proj.weight") || !tuning.adapts(module)) return;
  const int64_t rank = tuning.rank;
  std::vector<float> up(box.rows * rank), down(rank * box.columns), change(box.columns);
  read_adapter(str(module, kLoraUp), {box.row, box.rows, 0, rank}, up.data());
  read_adapter(str(module, kLoraDown), {0, rank, box.column, box.columns}, down.data());
  const auto scale = static_cast<float>(tuning.scale());
  for (int64_t row = 0; row < box.rows; ++row) {
    std::ranges::fill(change, 0.0F);
    for (int64_t inner = 0; inner < rank; ++inner) {
      const float factor = up[row * rank + inner];
      for (int64_t column = 0; column < box.columns; ++column)
        change[column] += factor * down[inner * box.columns + column];
    }
    for (int64_t column = 0; column < box.columns; ++column) *values++ += scale * change[column];
  }
}

}  // namespace longhaul::store

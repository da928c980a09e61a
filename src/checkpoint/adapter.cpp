#include "longhaul/checkpoint/adapter.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/io/files.hpp"

#include "base/json.hpp"

namespace longhaul::checkpoint {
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
                                          "target_parameters",
                                          "task_type",
                                          "trainable_token_indices",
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
    const std::string module = module_of(tensor.name);
    const std::string last_word = module.substr(module.rfind('.') + 1);
    modules.insert(std::ranges::count(named, last_word) > 0 ? last_word : module);
  }
  return {modules.begin(), modules.end()};
}

// By the end of their module's name. A plain list is for the embedding, under PEFT's name for it.
std::map<std::string, std::vector<int64_t>> token_lists(const Json& value) {
  if (is_off(value)) return {};
  if (value.is_array()) return {{usual_embedding_name(), value.get<std::vector<int64_t>>()}};
  return value.get<std::map<std::string, std::vector<int64_t>>>();
}

}  // namespace

std::string to_json(const AdapterConfig& config) {
  const Tuning& tuning = config.tuning;
  const auto whole_alpha = static_cast<int64_t>(tuning.alpha);
  Json json{{"peft_type", "LORA"},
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
  if (!tuning.target_parameters.empty()) {
    json["target_parameters"] = tuning.target_parameters;
    json["peft_version"] = config.form == PeftForm::until_0_18 ? "0.18.1" : "0.19.0";
  }
  for (const auto& [module, tokens] : tuning.trained_tokens) {
    if (!tuning.tokens_of(module + ".weight").empty()) json["trainable_token_indices"][module] = tokens;
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

AdapterConfig parse_adapter_config(const std::string& json, const std::string& where) {
  AdapterConfig config;
  Tuning& tuning = config.tuning;
  try {
    const Json fields = json_from(json);
    refuse_variants(fields, where);
    const auto names = [&](const char* key) {
      const Json value = fields.value(key, Json());
      return value.is_array() ? value.get<std::vector<std::string>>() : std::vector<std::string>();
    };
    tuning = {fields.value("r", int64_t{8}),     fields.value("lora_alpha", 8.0), fields.value("lora_dropout", 0.0),
              fields.value("use_rslora", false), names("target_modules"),         names("modules_to_save")};
    tuning.trained_tokens = token_lists(fields.value("trainable_token_indices", Json()));
    tuning.target_parameters = names("target_parameters");
    if (const Json version = fields.value("peft_version", Json()); version.is_string()) {
      config.form = peft_form_of(version).value_or(config.form);
    }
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
  for (const TensorInfo& tensor : weights_.tensors()) {
    if (!tensor.name.starts_with(kAdapterPrefix) || tensor.shape.empty())
      refuse("adapters: ", directory.string(), " has ", tensor.name, ", which PEFT would not load");
    add(tensor);
  }
  order_token_rows(directory);
  config_.tuning.target_modules = adapted_modules(tensors_, config_.tuning.target_modules);
}

// With save_embedding_layers, PEFT stores all that its wrappers of the embedding and the head hold.
void Adapter::add(const TensorInfo& stored) {
  TensorInfo tensor{stored.name.substr(std::string_view(kAdapterPrefix).size()), stored.shape};
  for (const char* copy : {".original_module.weight", ".modules_to_save.weight", ".trainable_tokens_original"}) {
    if (tensor.name.ends_with(copy)) return;
  }
  const auto rename = [&](std::string_view ending, std::string_view usual) {
    if (!tensor.name.ends_with(ending)) return false;
    tensor.name.replace(tensor.name.size() - ending.size(), ending.size(), usual);
    return true;
  };
  rename(".token_adapter.base_layer.weight", ".weight");
  rename(".base_layer.weight", ".weight");
  const bool is_transposed = rename(".lora_embedding_A", kLoraUp) || rename(".lora_embedding_B", kLoraDown);
  if (is_transposed) std::ranges::reverse(tensor.shape);
  if (stored_.emplace(tensor.name, Stored{.name = stored.name, .is_transposed = is_transposed}).second) {
    tensors_.push_back(std::move(tensor));
  }
}

void Adapter::order_token_rows(const fs::path& directory) {
  const auto listed = std::exchange(config_.tuning.trained_tokens, {});
  for (const TensorInfo& tensor : std::vector(tensors_)) {
    if (!tensor.name.ends_with(kTokenRows)) continue;
    const std::string module = module_of(tensor.name);
    const auto list = std::ranges::find_if(listed, [&](const auto& entry) { return module.ends_with(entry.first); });
    const auto is_like = [&](const TensorInfo& other) {
      return other != tensor && other.name.ends_with(kTokenRows) && other.shape == tensor.shape;
    };
    if (list == listed.end() && std::ranges::any_of(tensors_, is_like)) {  // a tied head's copy of the embedding's rows
      std::erase(tensors_, tensor);
      stored_.erase(tensor.name);
      continue;
    }
    const std::vector<int64_t> tokens = list != listed.end() ? list->second : std::vector<int64_t>();
    const std::set<int64_t> ascending(tokens.begin(), tokens.end());
    if (ascending.size() != tokens.size() || std::ssize(tokens) != tensor.shape[0]) {
      refuse("adapters: in ", directory.string(), ", trainable_token_indices must name one token for each of the ",
             tensor.shape[0], " rows of ", tensor.name);
    }
    config_.tuning.trained_tokens[module].assign(ascending.begin(), ascending.end());
    std::vector<int64_t>& order = stored_.at(tensor.name).row_order;
    order.resize(tokens.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t row) { return tokens[row]; });
  }
}

// A module that target_parameters names is no target module, although its tensors look the same.
void Adapter::fit_to(const ModelSpec& model) {
  Tuning& tuning = config_.tuning;
  const Tuning by_parameter{.rank = tuning.rank, .target_parameters = tuning.target_parameters};
  std::erase_if(tuning.target_modules, [&](const std::string& module) { return by_parameter.adapts(module); });
  for (const BlockSpec& block : model.blocks) {
    const auto* experts = block.find<ExpertsSpec>();
    if (experts == nullptr) continue;
    for (const ExpertTensor& tensor : expert_tensors(*experts, by_parameter, config_.form)) {
      const auto found = std::ranges::find(tensors_, tensor.stored.name, &TensorInfo::name);
      if (found == tensors_.end()) continue;
      if (found->shape != tensor.stored.shape) {
        refuse("adapters: ", found->name, " has shape [", join(found->shape),
               "], but this model and the peft_version of ", kAdapterConfigName, " call for [",
               join(tensor.stored.shape), "]; is it the adapter's base?");
      }
      if (is_lora_tensor(found->name)) std::erase(tuning.target_modules, module_of(found->name));
      auto entry = stored_.extract(found->name);
      entry.key() = tensor.own.name;
      entry.mapped().of_experts = tensor;
      stored_.insert(std::move(entry));
      *found = tensor.own;
    }
  }
}

void Adapter::read(const std::string& name, const Box& box, float* out) const {
  const Stored& stored = stored_.at(name);
  if (stored.of_experts) {
    stored.of_experts->read([&](const Box& part, float* to) { weights_.read(stored.name, part, to); }, box, out);
  } else if (stored.is_transposed) {
    std::vector<float> values(box.size());
    weights_.read(stored.name, {box.column, box.columns, box.row, box.rows}, values.data());
    for (int64_t at = 0; at < box.size(); ++at) out[at] = values[at % box.columns * box.rows + at / box.columns];
  } else if (stored.row_order.empty()) {
    weights_.read(stored.name, box, out);
  } else {
    for (int64_t row = 0; row < box.rows; ++row) {
      weights_.read(stored.name, {stored.row_order.at(box.row + row), 1, box.column, box.columns},
                    out + row * box.columns);
    }
  }
}

}  // namespace longhaul::checkpoint

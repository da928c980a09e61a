#include "longhaul/config/tuning.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

const std::vector<std::string> kAllLinear{"down_proj", "gate_proj", "k_proj", "o_proj", "q_proj", "up_proj", "v_proj"};

bool is_target(const std::string& module, const std::string& entry) {
  return module == entry || module.ends_with("." + entry);
}

// The entry may end the name of any module around the tensor, even within a word: "norm" saves every norm.
bool is_saved(const std::string& tensor, const std::string& entry) {
  return !entry.empty() && tensor.find(entry + ".") != std::string::npos;
}

// With ms-swift's words for whole kinds spelled out.
std::vector<std::string> spelled_out(const std::vector<std::string>& entries) {
  std::vector<std::string> names;
  for (const std::string& entry : entries) {
    if (entry == "all-linear") {
      names.insert(names.end(), kAllLinear.begin(), kAllLinear.end());
    } else {
      names.push_back(entry == "all-embedding" ? "embed_tokens" : entry == "all-norm" ? "norm" : entry);
    }
  }
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

}  // namespace

bool is_lora_tensor(std::string_view name) { return name.ends_with(kLoraDown) || name.ends_with(kLoraUp); }

bool is_adapter_tensor(std::string_view name) { return is_lora_tensor(name) || name.ends_with(kTokenRows); }

std::string module_of(std::string_view tensor) {
  for (const std::string_view ending : {kLoraDown, kLoraUp, kTokenRows}) {
    if (tensor.ends_with(ending)) return std::string(tensor.substr(0, tensor.size() - ending.size()));
  }
  return std::string(tensor.substr(0, tensor.rfind('.')));
}

double Tuning::scale() const {
  const auto size = static_cast<double>(rank);
  return alpha / (rslora ? std::sqrt(size) : size);
}

bool Tuning::adapts(const std::string& linear_module) const {
  return rank > 0 &&
         std::ranges::any_of(target_modules, [&](const auto& entry) { return is_target(linear_module, entry); }) &&
         std::ranges::none_of(modules_to_save, [&](const auto& entry) { return is_saved(linear_module + ".", entry); });
}

bool Tuning::trains(const std::string& tensor) const {
  if (trains_nothing) return false;
  if (rank == 0)
    return std::ranges::none_of(frozen_prefixes, [&](const auto& entry) { return tensor.starts_with(entry); });
  return is_adapter_tensor(tensor) ||
         std::ranges::any_of(modules_to_save, [&](const auto& entry) { return is_saved(tensor, entry); });
}

std::vector<int64_t> Tuning::tokens_of(const std::string& table) const {
  const auto found = trained_tokens.find(module_of(table));
  const bool is_whole = std::ranges::any_of(modules_to_save, [&](const auto& entry) { return is_saved(table, entry); });
  return found == trained_tokens.end() || is_whole ? std::vector<int64_t>() : found->second;
}

bool Tuning::unties_embeddings() const {
  return std::ranges::any_of(modules_to_save, [](const std::string& entry) {
    return is_saved("model.embed_tokens.", entry) || is_saved("lm_head.", entry);
  });
}

Tuning tuning_of(const RunConfig& run) {
  if (run.tuner_type != "lora") return {.frozen_prefixes = run.freeze_parameters};
  return {.rank = run.lora_rank,
          .alpha = run.lora_alpha,
          .dropout = run.lora_dropout,
          .rslora = run.use_rslora,
          .target_modules = spelled_out(run.target_modules),
          .modules_to_save = spelled_out(run.modules_to_save),
          .trained_tokens = run.trained_tokens};
}

void check_tuning(const Tuning& tuning, const std::vector<TensorInfo>& tensors) {
  const auto some_name = [&](const auto& matches) { return std::ranges::any_of(tensors, matches, &TensorInfo::name); };
  for (const std::string& entry : tuning.target_modules) {
    const auto is_its_weight = [&](const std::string& name) {
      return name.ends_with("_proj.weight") && is_target(name, entry + ".weight");
    };
    if (some_name(is_its_weight)) continue;
    refuse("target_modules: ", entry, " is no linear module of the layers; give all-linear, or some of ",
           join(kAllLinear), ". To train embed_tokens or lm_head, put it in modules_to_save");
  }
  for (const std::string& entry : tuning.modules_to_save) {
    if (some_name([&](const std::string& name) { return !is_adapter_tensor(name) && is_saved(name, entry); })) continue;
    refuse("modules_to_save: the model has no module ", entry, "; give names such as embed_tokens, lm_head or norm");
  }
  for (const std::string& prefix : tuning.frozen_prefixes) {
    if (some_name([&](const std::string& name) { return name.starts_with(prefix); })) continue;
    refuse("freeze_parameters: no tensor's name starts with ", prefix,
           prefix.starts_with("lm_head") ? "; this model's head is its embedding, model.embed_tokens"
                                         : "; give prefixes such as model.embed_tokens or model.layers.0.");
  }
  if (tuning.rank > 0 && !some_name(is_lora_tensor)) refuse("target_modules leaves no module with an adapter");
  if (!some_name([&](const std::string& name) { return tuning.trains(name); })) {
    refuse("freeze_parameters leaves nothing to train");
  }
}

}  // namespace longhaul

#include "longhaul/arch/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/error.hpp"

#include "arch/target_regex.hpp"
#include "arch/tower_tuning.hpp"

namespace longhaul {
namespace {

bool is_target(const std::string& module, const std::string& entry) {
  return module == entry || module.ends_with("." + entry);
}

// The entry may end the name of any module around the tensor, even within a word: "norm" saves every norm.
bool is_saved(const std::string& tensor, const std::string& entry) {
  return !entry.empty() && tensor.find(entry + ".") != std::string::npos;
}

bool is_among_targets(const std::string& name, const std::vector<std::string>& entries) {
  return std::ranges::any_of(entries, [&](const std::string& entry) { return is_target(name, entry); });
}

bool is_in_saved_module(const std::string& module, const Tuning& tuning) {
  return std::ranges::any_of(tuning.modules_to_save, [&](const auto& entry) { return is_saved(module + ".", entry); });
}

// The last words of the modules whose weights have this role.
std::set<std::string> short_names(const ModelSpec& model, TensorRole role) {
  std::set<std::string> names;
  for (const Part& part : model_parts(model)) {
    if (part.role == role) names.insert(last_word(module_of(part.tensor.name)));
  }
  return names;
}

// With ms-swift's words for whole kinds spelled out. The last norm's short name ends that of every other.
std::vector<std::string> spelled_out(const std::vector<std::string>& entries, const ModelSpec& model) {
  std::set<std::string> names;
  for (const std::string& entry : entries) {
    if (entry == "all-linear") {
      names.merge(short_names(model, TensorRole::linear));
    } else if (entry == "all-embedding") {
      names.insert(last_word(model.embedding.table.module));
      if (model.layer_inputs) names.insert(last_word(model.layer_inputs->embedding.table.module));
    } else {
      names.insert(entry == "all-norm" ? last_word(model.head.norm.module) : entry);
    }
  }
  return {names.begin(), names.end()};
}

std::vector<const ExpertsSpec*> experts_of(const ModelSpec& model) {
  std::vector<const ExpertsSpec*> all;
  for (const BlockSpec& block : model.blocks) {
    if (const auto* experts = block.find<ExpertsSpec>()) all.push_back(experts);
  }
  return all;
}

// What target_parameters would call a weight; empty if it can have no adapter.
std::string parameter_name(const Part& part) {
  if (part.role == TensorRole::expert) return module_of(part.tensor.name);
  return part.role == TensorRole::linear || part.role == TensorRole::router ? part.tensor.name : "";
}

void check_target_parameters(const Tuning& tuning, const ModelSpec& model, const std::vector<Part>& parts) {
  for (const std::string& entry : tuning.target_parameters) {
    const auto is_named = [&](const Part& part) { return !entry.empty() && is_target(parameter_name(part), entry); };
    if (std::ranges::any_of(parts, is_named)) continue;
    const std::vector<const ExpertsSpec*> experts = experts_of(model);
    const std::string fault = str("target_parameters: ", entry, " is no matrix of the layers; ");
    if (experts.empty()) refuse(fault, "this model has no experts, so leave the key out");
    const ExpertsSpec& first = *experts.front();
    refuse(fault, "give ", last_word(first.gate_up_module), ", ", last_word(first.down_module), " or ",
           last_word(first.router.logits.module), ".weight");
  }
  if (!tuning.target_parameters.empty() && tuning.dropout > 0) {
    refuse("lora_dropout must be 0 with target_parameters, or PEFT will not load the adapter; leave the key out");
  }
}

// Refuses the names that would mean something else to PEFT.
void check_names_in_experts(const Tuning& tuning, const ExpertsSpec& experts) {
  const RouterSpec& router = experts.router;
  const std::string weight = last_word(router.logits.module) + ".weight";
  for (const std::string& entry : tuning.target_modules) {
    if (entry == "all-router" || (!router.is_linear_module && is_target(router.logits.module, entry))) {
      refuse("target_modules: ", entry,
             " is no linear module; for an adapter on the routers, give target_parameters: ", weight);
    }
  }
  for (const std::string& entry : tuning.modules_to_save) {
    if (!is_saved(experts.module + '.', entry) &&
        (is_saved(experts.gate_up().module + '.', entry) || is_saved(experts.down().module + '.', entry))) {
      refuse("modules_to_save: ", entry, " ends the name of a matrix of the routed experts, which is no module; give ",
             "experts for all of them, or a longer name");
    }
    if (is_saved(router.correction, entry)) {
      refuse("modules_to_save: ", entry, " takes in ", router.correction, ", which never trains and so is in no ",
             "adapter; for an adapter on the routers, give target_parameters: ", weight);
    }
  }
}

decltype(Tuning::trained_tokens) with_new_tokens(const RunConfig& run, const ModelSpec& model) {
  auto tokens = run.trained_tokens;
  if (run.new_token_ids.empty()) return tokens;
  for (const std::string& table : {model.embedding.table.module, model.head_table().module}) {
    std::set<int64_t> all(run.new_token_ids.begin(), run.new_token_ids.end());
    all.insert(tokens[table].begin(), tokens[table].end());
    tokens[table].assign(all.begin(), all.end());
  }
  return tokens;
}

void check_new_tokens_train(const Tuning& tuning, const ModelSpec& model) {
  if (model.new_special_tokens.empty()) return;
  for (const TableSpec* table : {&model.embedding.table, &model.head_table()}) {
    const std::string name = table->weight().name;
    if (tuning.trains(name) || !tuning.tokens_of(name).empty()) continue;
    refuse("new_special_tokens need their rows of ", table->module, " trained, but ",
           tuning.is_in_frozen_part(name) ? "freeze_llm" : "freeze_parameters", " freezes it");
  }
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

bool Tuning::is_in_frozen_part(const std::string& name) const {
  return std::ranges::any_of(frozen_parts, [&](const std::string& prefix) { return name.starts_with(prefix); });
}

bool Tuning::adapts(const std::string& linear_module) const {
  return rank > 0 && !is_in_frozen_part(linear_module) &&
         (is_among_targets(linear_module, target_modules) ||
          is_among_targets(linear_module + ".weight", target_parameters)) &&
         !is_in_saved_module(linear_module, *this);
}

bool Tuning::adapts_experts(const std::string& stack) const {
  return rank > 0 && !is_in_frozen_part(stack) && is_among_targets(stack, target_parameters) &&
         !is_in_saved_module(stack, *this);
}

bool Tuning::trains(const std::string& tensor) const {
  if (trains_nothing || is_in_frozen_part(tensor)) return false;
  if (rank == 0)
    return std::ranges::none_of(frozen_prefixes, [&](const auto& entry) { return tensor.starts_with(entry); });
  return is_adapter_tensor(tensor) ||
         std::ranges::any_of(modules_to_save, [&](const auto& entry) { return is_saved(tensor, entry); });
}

std::vector<int64_t> Tuning::tokens_of(const std::string& table) const {
  const auto found = trained_tokens.find(module_of(table));
  const bool is_whole = std::ranges::any_of(modules_to_save, [&](const auto& entry) { return is_saved(table, entry); });
  return found == trained_tokens.end() || is_whole || is_in_frozen_part(table) ? std::vector<int64_t>() : found->second;
}

bool unties_embeddings(const Tuning& tuning, const ModelSpec& model) {
  return std::ranges::any_of(tuning.modules_to_save, [&](const std::string& entry) {
    return is_saved(model.embedding.table.module + '.', entry) || is_saved(model.head.table.module + '.', entry);
  });
}

Tuning without_towers(Tuning tuning, const ModelSpec& model) {
  if (!model.stored.has_tower) return tuning;
  std::set<std::string> adapted, saved;
  for (const Part& part : model_parts(model, tuning)) {
    const std::string& name = part.tensor.name;
    if (is_lora_tensor(name)) adapted.insert(module_of(name));
    if (part.role != TensorRole::adapter && tuning.trains(part)) saved.insert(module_of(name));
  }
  for (const ExpertsSpec* experts : experts_of(model)) {  // their matrices are no modules to PEFT
    if (saved.erase(experts->gate_up().module) + saved.erase(experts->down().module) > 0) saved.insert(experts->module);
  }
  // PEFT saves a module whole, with those inside it.
  std::erase_if(saved, [all = saved](const std::string& module) {
    return all.contains(module_of(module)) && module_of(module) != module;
  });
  tuning.target_modules.assign(adapted.begin(), adapted.end());
  tuning.modules_to_save.assign(saved.begin(), saved.end());
  return tuning;
}

Tuning with_parameters_apart(Tuning tuning, const ModelSpec& model) {
  if (tuning.target_parameters.empty() && experts_of(model).empty()) return tuning;
  std::vector<std::string> modules, parameters;
  for (const Part& part : model_parts(model, tuning)) {
    const std::string module = module_of(part.tensor.name), name = parameter_name(part);
    const bool is_adapted = part.role == TensorRole::expert ? tuning.adapts_experts(module) : tuning.adapts(module);
    if (name.empty() || !is_adapted) continue;
    is_among_targets(name, tuning.target_parameters) ? parameters.push_back(name) : modules.push_back(module);
  }
  tuning.target_modules = modules;
  tuning.target_parameters = parameters;
  return tuning;
}

Tuning tuning_of(const RunConfig& run, const ModelSpec& model) {
  if (run.tuner_type != "lora") {
    return {.frozen_prefixes = run.freeze_parameters, .frozen_parts = frozen_parts_of(run, model)};
  }
  return {.rank = run.lora_rank,
          .alpha = run.lora_alpha,
          .dropout = run.lora_dropout,
          .rslora = run.use_rslora,
          .target_modules = run.target_regex.empty() ? spelled_out(run.target_modules, model)
                                                     : modules_matching(run.target_regex, model),
          .modules_to_save = spelled_out(run.modules_to_save, model),
          .trained_tokens = with_new_tokens(run, model),
          .target_parameters = run.target_parameters,
          .frozen_parts = frozen_parts_of(run, model)};
}

void check_tuning(const Tuning& tuning, const ModelSpec& model) {
  const std::vector<Part> parts = model_parts(model, tuning);
  const auto some = [&](const auto& matches) { return std::ranges::any_of(parts, matches); };
  const std::string &embedding = model.embedding.table.module, &head = model.head.table.module;
  for (const ExpertsSpec* experts : experts_of(model)) check_names_in_experts(tuning, *experts);
  check_target_parameters(tuning, model, parts);
  for (const std::string& entry : tuning.target_modules) {
    const auto is_its_weight = [&](const Part& part) {
      return (part.role == TensorRole::linear || part.role == TensorRole::router) &&
             is_target(module_of(part.tensor.name), entry);
    };
    if (some(is_its_weight)) continue;
    refuse("target_modules: ", entry, " is no linear module of the layers; give all-linear, or some of ",
           join(short_names(model, TensorRole::linear)), ". To train ", last_word(embedding), " or ", head,
           ", put it in modules_to_save", experts_of(model).empty() ? "" : ". Routed experts go in target_parameters");
  }
  for (const std::string& entry : tuning.modules_to_save) {
    const auto is_its = [&](const Part& part) {
      const std::string& name = part.tensor.name;
      return part.role != TensorRole::adapter && is_saved(name, entry) && !tuning.is_in_frozen_part(name);
    };
    if (some(is_its)) continue;
    refuse("modules_to_save: the model has no module ", entry,
           tuning.frozen_parts.empty() ? "" : " outside what freeze_vit, freeze_aligner and freeze_llm freeze",
           "; give names such as ", last_word(embedding), ", ", head, " or ", last_word(model.head.norm.module));
  }
  for (const std::string& prefix : tuning.frozen_prefixes) {
    if (some([&](const Part& part) { return part.tensor.name.starts_with(prefix); })) continue;
    if (model.tower && model.stored.is_copied(prefix + '.')) continue;  // it is frozen already
    refuse("freeze_parameters: no tensor's name starts with ", prefix,
           prefix.starts_with(head) ? "; this model's head is its embedding, " + embedding
                                    : str("; give prefixes such as ", embedding, " or ", model.stored.layers, "0."));
  }
  check_tower_trains(tuning, model, parts);
  check_new_tokens_train(tuning, model);
  if (tuning.rank > 0 && !some([](const Part& part) { return is_lora_tensor(part.tensor.name); })) {
    refuse("target_modules leaves no module with an adapter");
  }
  if (!some([&](const Part& part) { return tuning.trains(part); })) refuse("freeze_parameters leaves nothing to train");
}

}  // namespace longhaul

#include "config/dataset_keys.hpp"

#include <algorithm>
#include <optional>

#include "base/utf8.hpp"
#include "config/bindings.hpp"

namespace longhaul {
namespace {

using C = RunConfig;

constexpr const char* kVariables = "chat_template_kwargs";
constexpr size_t kMostInterleaved = 256;  // a stream keeps a file of each open

Binding shares(bind::Member<std::vector<double>> member) {
  const auto set = [=](RunConfig& config, const Json& value) {
    (config.*member).clear();
    if (value.is_object()) return false;
    for (const Json& item : value) {  // a scalar iterates over itself, and null over nothing
      const std::string word = item.is_string() ? item.get<std::string>() : item.dump();
      if (value.size() == 1 && (word.empty() || lowered(word) == "none")) return true;
      const std::optional<double> share = bind::parse_real(word);
      if (!share || *share < 1e-9 || *share > 1e9) return false;
      (config.*member).push_back(*share);
    }
    return true;
  };
  return {Arity::list, "a list of numbers from 1e-9 to 1e9", set,
          [=](const RunConfig& config) { return Json(config.*member); }};
}

Binding names(bind::Member<std::vector<std::string>> member) {
  Binding binding = bind::list(member);
  binding.accepts = "a name, or a Chinese and an English one";
  binding.set = [set = binding.set, member](RunConfig& config, const Json& value) {
    const auto is_text = [](const std::string& name) { return !name.empty() && !first_invalid_byte(name); };
    return set(config, value) && (config.*member).size() <= 2 && std::ranges::all_of(config.*member, is_text);
  };
  return binding;
}

bool is_flag(const std::vector<Setting>& settings, const std::string& name) {
  const auto last = std::ranges::find(settings.rbegin(), settings.rend(), name, &Setting::name);
  return last != settings.rend() && last->origin == "command line";
}

void set_variable(const std::string& name, std::optional<bool>& value, const std::vector<Setting>& settings,
                  RunConfig& config, Complaints& complaints) {
  if (!value) return;
  const Binding& binding = find_key(kVariables)->binding;
  Json variables = binding.get(config);
  if (variables.contains(name) && variables[name] != *value) {
    if (is_flag(settings, name) == is_flag(settings, kVariables)) {
      return complaints.add(name, name, " contradicts ", kVariables, ", which sets it too; give only one");
    }
    if (is_flag(settings, kVariables)) return value.reset();
  }
  variables[name] = *value;
  binding.set(config, variables);
  config.given.insert(kVariables);
}

void check_interleaving(const RunConfig& config, Complaints& complaints) {
  const size_t count = config.interleave_prob.size();
  if (count == 0 && config.stopping_strategy != "first_exhausted") {
    complaints.add("stopping_strategy", "stopping_strategy has no effect without interleave_prob");
  }
  if (count > kMostInterleaved) {
    complaints.add("interleave_prob", "interleave_prob mixes at most ", kMostInterleaved,
                   " entries of dataset; a directory or a glob is one");
  } else if (count > 0 && !config.dataset.empty() && count != config.dataset.size()) {
    complaints.add("interleave_prob", "interleave_prob has ", counted(static_cast<int64_t>(count), "number"),
                   ", but needs one for each entry of dataset, which has ", config.dataset.size());
  }
}

}  // namespace

const std::vector<AgentTemplate>& agent_templates() {
  constexpr const char* xml = "<tool_call><function=probe><parameter=key>value</parameter></function></tool_call>";
  constexpr const char* glm = "<tool_call>probe<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>";
  static const std::vector<AgentTemplate> table{
      {"hermes", R"(<tool_call>{"name":"probe","arguments":{"key":"value"}}</tool_call>)"},
      {"qwen3_coder", xml},
      {"qwen3_5", xml},
      {"llama3", R"({"name":"probe","parameters":{"key":"value"}})"},
      {"mistral", R"([TOOL_CALLS][{"name":"probe","arguments":{"key":"value"})"},
      {"glm4_5", glm},
      {"glm4_7", glm},
      {"deepseek_v3_1", R"(<｜tool▁call▁begin｜>probe<｜tool▁sep｜>{"key":"value"}<｜tool▁call▁end｜>)"},
      {"gemma4", R"(<|tool_call>call:probe{key:<|"|>value<|"|>}<tool_call|>)"}};
  return table;
}

KeyArea dataset_keys() {
  std::vector<std::string> agents{"none"};
  for (const AgentTemplate& agent : agent_templates()) agents.push_back(agent.name);
  return {
      "Mixing and filling in",
      {{"interleave_prob", "", shares(&C::interleave_prob), Effect::defining,
        "Each entry of `dataset` gives this share of an epoch's records"},
       unset_is_default(
           {"stopping_strategy", "first_exhausted",
            bind::choice(&C::stopping_strategy, {"first_exhausted", "all_exhausted"}), Effect::defining,
            "With the key above, an epoch ends when one dataset runs out, or repeats the others until the last does"}),
       {"model_name", "", names(&C::model_name), Effect::defining, "Replaces `{{NAME}}` in the records"},
       {"model_author", "", names(&C::model_author), Effect::defining, "Replaces `{{AUTHOR}}`"},
       {"enable_thinking", "auto", bind::boolean(&C::enable_thinking), Effect::free,
        "Sets this variable in `chat_template_kwargs` †; `auto` leaves it to the template"},
       {"preserve_thinking", "auto", bind::boolean(&C::preserve_thinking), Effect::free, "The same"},
       unset_is_default(
           {"agent_template", "none", bind::choice(&C::agent_template, agents), Effect::free,
            "Changes nothing, but refuses data with tools if the chat template writes calls in another form"})}};
}

void settle_dataset_keys(const std::vector<Setting>& settings, RunConfig& config, Complaints& complaints) {
  set_variable("enable_thinking", config.enable_thinking, settings, config, complaints);
  set_variable("preserve_thinking", config.preserve_thinking, settings, config, complaints);
  check_interleaving(config, complaints);
}

}  // namespace longhaul

#include "data/agent_template.hpp"

#include <algorithm>
#include <vector>

#include "longhaul/base/error.hpp"

#include "config/dataset_keys.hpp"

namespace longhaul::data {
namespace {

constexpr const char* kProbe = R"({
  "tools": [{"type": "function", "function": {"name": "probe", "description": "Probes.", "parameters": {
    "type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}],
  "messages": [
    {"role": "user", "content": "Go"},
    {"role": "assistant", "content": "", "tool_calls": [
      {"id": "abcdefghi", "type": "function", "function": {"name": "probe", "arguments": {"key": "value"}}}]}]})";

}  // namespace

std::string agent_template_fault(const std::string& name, const std::function<std::string(const RawRecord&)>& render) {
  std::string text;
  try {
    text = render({.json = kProbe});
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it then writes calls in no form at all
  }
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
  std::vector<std::string> fitting;
  for (const AgentTemplate& agent : agent_templates()) {
    if (text.find(agent.call) != std::string::npos) fitting.push_back(agent.name);
  }
  if (std::ranges::count(fitting, name) > 0) return "";
  return str("agent_template is ", name, ", but the chat template, which alone writes tool calls here, ",
             fitting.empty() ? "does not write them so" : "writes them as " + join(fitting, " and "),
             ". Remove the key to train the template's form, or set chat_template to one that has this form");
}

}  // namespace longhaul::data

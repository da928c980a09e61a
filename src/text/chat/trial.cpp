#include "text/chat/trial.hpp"

#include <utility>

#include "longhaul/base/text.hpp"

#include "base/json.hpp"

namespace longhaul::text {
namespace {

constexpr const char* kTools = R"([
  {"type": "function", "function": {"name": "tide", "description": "Tides", "parameters":
    {"type": "object", "properties": {"port": {"type": "string", "description": "A port"}}, "required": ["port"]}}},
  {"type": "function", "function": {"name": "wind", "description": "Winds", "parameters":
    {"type": "object", "properties": {"port": {"type": "string", "description": "A port"}}, "required": ["port"]}}}])";

Json said(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

Json calling(int count, bool with_ids) {
  Json message = said("assistant", "");
  for (int number = 0; number < count; ++number) {
    const Json function = {{"name", number == 0 ? "tide" : "wind"}, {"arguments", {{Trial::kArgument, "Oban"}}}};
    Json call = {{"type", "function"}, {"function", function}};
    if (with_ids) call["id"] = number == 0 ? Trial::kId : "callid001";
    message["tool_calls"].push_back(std::move(call));
  }
  return message;
}

Json message_for(char letter, size_t index, bool follows_result) {
  if (letter == 'S') return said("system", "Be brief");
  if (letter == 'Q' || letter == 'I') return said("user", str("Question ", index));
  if (letter == 'G') return said("assistant", str("<think>\n", Trial::kThought, "\n</think>\n\n", Trial::kAnswer));
  if (letter == 'P' || letter == 'p') return calling(2, letter == 'P');
  if (letter == 'R' || letter == 'r') {
    Json result = said("tool", "Result");
    if (letter == 'R') result["tool_call_id"] = follows_result ? "callid001" : Trial::kId;
    return result;
  }
  Json message = letter == 'C' || letter == 'D' ? calling(1, true) : said("assistant", Trial::kAnswer);
  if (letter == 'T' || letter == 'D') message["reasoning_content"] = Trial::kThought;
  return message;
}

ChatRequest request_for(const Trial::Setting& setting, std::string_view script, size_t systems) {
  Json messages = Json::array();
  std::vector<Excerpt> pictures;
  for (const char letter : std::string(systems, 'S') + std::string(script)) {
    if (letter == 'I') pictures.push_back({.message = static_cast<int32_t>(messages.size())});
    messages.push_back(message_for(letter, messages.size(), !messages.empty() && messages.back()["role"] == "tool"));
  }
  return {std::make_shared<const Json>(std::move(messages)),
          setting.with_tools ? std::make_shared<const Json>(json_from(kTools)) : nullptr, setting.variables,
          std::move(pictures)};
}

}  // namespace

Trial::Trial(const Setting& setting, const Forms& forms, std::string_view script, bool add_generation_prompt)
    : skipped_(setting.with_system && !script.starts_with('S') ? 1 : 0),
      request_(request_for(setting, script, skipped_)),
      transcript_(request_, false),
      heap_(transcript_.step_limit()),
      turns_(setting.dialect.render(
                 heap_, transcript_, forms,
                 {.messages = skipped_ + script.size(), .add_generation_prompt = add_generation_prompt}),
             transcript_.messages()),
      proof_(transcript_, turns_) {}

}  // namespace longhaul::text

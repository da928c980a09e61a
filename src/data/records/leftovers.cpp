#include "data/records/leftovers.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "longhaul/base/text.hpp"

namespace longhaul::data::records {
namespace {

// A field of one of these is a setting or an empty cell.
const Names kNoContent{"on", "off", "true", "false", "low", "medium", "high", "none", "null", "nan", "[]", "{}"};

std::string_view longest_text(const Json& value) {
  if (value.is_string()) return trimmed(value.get_ref<const std::string&>());
  std::string_view longest;
  if (!value.is_structured()) return longest;
  for (const Json& item : value) {
    if (const std::string_view text = longest_text(item); text.size() > longest.size()) longest = text;
  }
  return longest;
}

bool holds(const Json& value, std::string_view text) {
  if (value.is_structured()) {
    return std::any_of(value.begin(), value.end(), [&](const Json& item) { return holds(item, text); });
  }
  if (!value.is_string()) return false;
  const auto& whole = value.get_ref<const std::string&>();
  return ::memmem(whole.data(), whole.size(), text.data(), text.size()) != nullptr;  // in linear time
}

}  // namespace

void reject_leftovers(const Json& record, const Json& messages) {
  const bool has_own_messages = filled_field(record, {"messages", "conversations", "conversation"}) != nullptr;
  const bool lacks_last_answer = has_own_messages && messages.back()["role"] != "assistant";
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    const bool is_reasoning = is_among(key, {"reasoning_content", "reasoning", "thinking"});
    const bool is_content = is_reasoning || is_among(key, {"documents"}) ||
                            (has_own_messages && is_among(key, {"context", "history"})) ||
                            (lacks_last_answer && is_among(key, {"response", "completion", "output", "chosen"}));
    const std::string_view text = is_content ? longest_text(value) : "";
    if (text.empty() || is_among(text, kNoContent) || holds(messages, text)) continue;
    const bool can_be_renamed = is_reasoning && !has_own_messages && !is_among(key, {"reasoning_content"});
    throw BadRecord(str("the field ", key, " would be left out"),
                    str(can_be_renamed ? str("set columns: {", key, ": reasoning_content} to train it")
                                       : "put it into the messages to train with it",
                        ", or set columns: {", key, ": _} to leave it out"));
  }
}

}  // namespace longhaul::data::records

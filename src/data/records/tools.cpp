#include "data/records/tools.hpp"

#include <algorithm>
#include <cctype>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "longhaul/base/hash.hpp"

namespace longhaul::data {
namespace records {
namespace {

constexpr size_t kStrictIdLength = 9;

Json listed(const Json& given, std::string_view name) {
  Json list = unquoted(given, name);
  if (!list.is_array()) list = Json::array({list});
  for (Json& item : list) {
    if (item.is_string()) item = unquoted(item, name);
  }
  return list;
}

Json without_nulls(const Json& value) {
  if (!value.is_object()) return value;
  std::vector<JsonMember> kept;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    if (!member.is_null()) kept.emplace_back(key, member);
  }
  return json_object_of(kept);
}

Json under_function(const Json& value) {
  return value.contains("function") ? value : Json{{"type", "function"}, {"function", value}};
}

bool is_strict_id(const Json& id) {
  if (!id.is_string()) return false;
  const std::string& text = as_text(id, "id");
  return text.size() == kStrictIdLength &&
         std::ranges::all_of(text, [](unsigned char letter) { return std::isalnum(letter) != 0; });
}

// A result belongs to the call whose id or function it names, or else to the first of those that have none yet.
// New ids come from `seed`: a model that is trained on the same few would learn to repeat them.
void tie_calls_to_results(Json& messages, const std::string& seed) {
  struct Ids {
    Json given, strict, name;
  };
  std::deque<Ids> unanswered;
  int64_t count = 0;
  for (Json& message : messages) {
    if (message.contains("tool_calls")) {
      unanswered.clear();
      for (Json& call : message["tool_calls"]) {
        const Json function = call["function"], given = call.value("id", function.value("id", Json()));
        const std::string fresh = Hasher().field(seed).field(std::to_string(count++)).hex().substr(0, kStrictIdLength);
        call["id"] = is_strict_id(given) ? given : Json(fresh);
        call["function"] = {{"name", function["name"]}, {"arguments", function["arguments"]}};
        if (!call.contains("type")) call["type"] = "function";
        unanswered.push_back({given, call["id"], function["name"]});
      }
    } else if (message["role"] == "tool" && !unanswered.empty()) {
      const Json given = message.value("tool_call_id", Json());
      auto call = given.is_null() ? unanswered.end() : std::ranges::find(unanswered, given, &Ids::given);
      if (call == unanswered.end()) call = std::ranges::find(unanswered, message.value("name", Json()), &Ids::name);
      if (call == unanswered.end()) call = unanswered.begin();
      message["tool_call_id"] = call->strict;
      if (!message.contains("name")) message["name"] = call->name;
      unanswered.erase(call);
    }
  }
}

}  // namespace

Json listed_tools(const Json& given) {
  Json tools = listed(given, "tools");
  for (const Json& tool : tools) {
    if (!tool.is_object()) malformed("a tool must be an object, not ", tool.type_name());
  }
  return tools;
}

Json listed_calls(const Json& given) {
  Json calls = listed(given, "tool_calls");
  for (Json& call : calls) {
    call = under_function(without_nulls(call));
    Json& function = call["function"];
    function = without_nulls(unquoted(function, "function"));
    const std::string name = as_text(required_field(function, {"name"}, "a tool call"), "a tool call's name");
    const Json* written = filled_field(function, {"arguments", "parameters", "args", "input"});
    Json arguments = written == nullptr ? Json::object() : unquoted(*written, "arguments");
    function["name"] = name;
    function["arguments"] = std::move(arguments);
  }
  return calls;
}

}  // namespace records

std::optional<text::ChatRequest> with_strict_tools(const Chat& chat) {
  if (!chat.needs.contains("tools") && !chat.needs.contains("tool_calls")) return std::nullopt;
  text::ChatRequest strict = chat.request;
  Json messages = *strict.messages;
  records::tie_calls_to_results(messages,
                                Hasher().field(messages.dump(-1, ' ', false, Json::error_handler_t::replace)).hex());
  strict.messages = std::make_shared<const Json>(std::move(messages));
  if (!strict.tools) return strict;
  Json tools = *strict.tools;
  for (Json& tool : tools) tool = records::under_function(tool);
  strict.tools = std::make_shared<const Json>(std::move(tools));
  return strict;
}

}  // namespace longhaul::data

#include "text/chat/transcript.hpp"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/json.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text {
namespace {

using jinja::Kind;
using jinja::Origin;
using jinja::Value;
using Part = Essential::Part;

void require_objects(const Json& list, const char* subject) {
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_object(); })) {
    refuse(subject, " must be a list of objects");
  }
}

Role role_named(std::string_view name) {
  if (name == "assistant") return Role::assistant;
  if (name == "user") return Role::user;
  if (name == "system") return Role::system;
  return name == "tool" ? Role::tool : Role::other;
}

std::string_view without_leading_newlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

void split_off_thought(Message& message, bool reads_lone_close) {
  const std::string_view content = message.content.text();
  const size_t close = jinja::find_text(content, kThinkClose);
  if (close == std::string_view::npos) return;
  std::string_view thought = content.substr(0, close);
  if (const std::string_view start = jinja::trim_start(thought); start.starts_with(kThinkOpen)) {
    thought = start.substr(kThinkOpen.size());
  } else if (!reads_lone_close || jinja::find_text(thought, kThinkOpen) != std::string_view::npos) {
    return;
  }
  thought = without_leading_newlines(thought);
  const size_t text = content.size() - without_leading_newlines(content.substr(close + kThinkClose.size())).size();
  message.thought = message.content.substring(thought.substr(0, thought.find_last_not_of('\n') + 1));
  message.tagged = message.content.substring(0, text);
  message.text = message.content.substring(text, content.size());
}

}  // namespace

Transcript::Transcript(const ChatRequest& request, bool reads_lone_close) {
  require_objects(*request.messages, "`messages`");
  if (request.messages->empty()) refuse("`messages` is empty");
  messages_.reserve(request.messages->size());
  for (const Json& message : *request.messages) {
    const auto index = static_cast<int32_t>(messages_.size());
    add_message(message, std::ranges::equal_range(request.pictures, index, {}, &Excerpt::message), reads_lone_close);
  }
  if (request.tools && !request.tools->is_null()) add_tools(*request.tools);
  if (request.variables) {
    for (const auto& [name, value] : request.variables->get_ref<const Json::object_t&>()) {
      variables_.push_back({name, convert(value, Origin::nobody, 0)});
    }
  }
  strings_.value().buffer->shared = true;
  std::ranges::sort(essentials_, {}, &Essential::begin);
}

size_t Transcript::place_of(const Excerpt& excerpt) const {
  const Message& message = messages_.at(excerpt.message);
  return (excerpt.of_reasoning ? message.thought : message.content).begin + excerpt.begin;
}

// Some published templates look at every other message for each one.
size_t Transcript::step_limit() const {
  constexpr size_t kLeast = 250'000, kPerByte = 64, kPerPair = 200;
  return std::min(jinja::max_steps,
                  kLeast + kPerByte * strings().size() + kPerPair * messages_.size() * messages_.size());
}

Value Transcript::keep(std::string_view text, int32_t source) {
  const size_t place = strings_.value().size;
  strings_.write(text,
                 source == Origin::nobody ? Origin{} : Origin{.source = source, .place = static_cast<int32_t>(place)});
  return strings_.value().substring(place, place + text.size());
}

Value Transcript::convert(const Json& json, int32_t source, int depth) {
  if (json.is_string()) return keep(json.get_ref<const std::string&>(), source);
  if (json.is_null()) return Value::none();
  if (json.is_boolean()) return Value::of_bool(json.get<bool>());
  if (json.is_binary()) {
    return keep(std::string(json.get_binary().begin(), json.get_binary().end()), source).as(Kind::huge_integer);
  }
  if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    return keep(json.dump(), source).as(Kind::huge_integer);
  }
  if (json.is_number()) {
    const Value number =
        json.is_number_float() ? Value::of_real(json.get<double>()) : Value::of_integer(json.get<int64_t>());
    return number.with_origin(keep(to_string(heap_, number).text(), source).first_origin());
  }
  const jinja::Nesting nesting(depth, jinja::max_value_depth, "values");
  std::vector<Value> items;
  items.reserve(json.size() * (json.is_object() ? 2 : 1));
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_object()) items.push_back(keep(item.key(), source));
    items.push_back(convert(*item, source, depth));
  }
  return heap_.sequence(json.is_object() ? Kind::dict : Kind::list, std::move(items));
}

Value Transcript::member(const Value& object, std::string_view name) {
  const Value* found = object.is(Kind::dict) ? find_key(heap_, object, name) : nullptr;
  return found != nullptr ? *found : Value();
}

void Transcript::add_message(const Json& json, std::span<const Excerpt> pictures, bool reads_lone_close) {
  const auto index = static_cast<int32_t>(messages_.size());
  Message message{.given = convert(json, index, 0), .pictures = {pictures.begin(), pictures.end()}};
  // The role is the template's own text, and tells it which message it is writing.
  if (const Value role = member(message.given, "role"); role.is(Kind::string)) {
    message.role = role_named(role.text());
    set_key(heap_, message.given, heap_.text("role"), heap_.text(role.text(), {.turn = index}));
  }
  if (const Value content = member(message.given, "content"); content.is(Kind::string)) {
    message.content = message.text = content;
  }
  if (const Value reasoning = member(message.given, "reasoning_content"); reasoning.is(Kind::string)) {
    message.thought = reasoning;
  } else if (message.is_answer()) {
    split_off_thought(message, reads_lone_close);
  }
  size_t done = 0;
  for (const Excerpt& picture : pictures) {
    require(message.text.substring(std::exchange(done, picture.end), picture.begin), index, Part::text);
  }
  require(done == 0 ? message.text : message.text.substring(done, message.text.size), index, Part::text);
  require(message.thought, index, Part::thought);
  if (const Value calls = member(message.given, "tool_calls"); calls.is(Kind::list)) {
    message.has_calls = calls.size > 0;
    for (const Value& call : calls.items()) {
      for (const char* name : {"name", "arguments"}) require(member(member(call, "function"), name), index, Part::call);
    }
  }
  // Where some models' own datasets keep tools, calls and plans.
  for (const char* name : {"tools", "functions", "function_calls", "tool_plan"}) {
    if (const Value field = member(message.given, name); field.is(Kind::string)) require(field, index, Part::other);
  }
  for (const Value& result : iterate(heap_, member(message.given, "tool_responses"))) {
    require(member(result, "response"), index, Part::other);
  }
  messages_.push_back(std::move(message));
}

// Templates rewrite a schema in their own words, and the model sees no more of it when it is served.
void Transcript::add_tools(const Json& json) {
  require_objects(json, "`tools`");
  tools_ = convert(json, Origin::tools, 0);
  for (const Value& tool : tools_.items()) {
    const Value function = member(tool, "function").is(Kind::dict) ? member(tool, "function") : tool;
    for (const char* name : {"name", "description"}) require(member(function, name), Origin::tools, Part::other);
    for (const char* schema : {"parameters", "input_schema"}) {
      const Value properties = member(member(function, schema), "properties");
      if (!properties.is(Kind::dict)) continue;
      for (const Value& name : iterate(heap_, properties)) require(name, Origin::tools, Part::other);
    }
  }
}

// Templates write true, false and null in their own words, so only the key of one can be traced.
void Transcript::require(const Value& value, int32_t source, Part part) {
  if ((value.is(Kind::string) || value.is(Kind::huge_integer)) && value.size > 0) {
    essentials_.push_back({value.begin, value.begin + value.size, source, part});
  } else if (value.is(Kind::integer) || value.is(Kind::real)) {
    const size_t place = value.number_origin().place;
    essentials_.push_back({place, place + to_string(heap_, value).size, source, part});
  } else if (value.is(Kind::list)) {
    for (const Value& item : value.items()) require(item, source, part);
  } else if (value.is(Kind::dict)) {
    const std::vector<Value>& entries = value.list->items;
    for (size_t at = 0; at < entries.size(); at += 2) {
      if (!entries[at + 1].is(Kind::none)) require(entries[at], source, part);
      require(entries[at + 1], source, part);
    }
  }
}

}  // namespace longhaul::text

#include "data/records/conversation.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "data/readers/bytes.hpp"
#include "data/records/content.hpp"
#include "data/records/marks.hpp"
#include "data/records/tools.hpp"

namespace longhaul::data::records {
namespace {

constexpr size_t kUsualFields = 4;

// One of the four roles of templates, or "call" for a turn that holds only the assistant's tool calls.
std::string role_of(const Json& turn) {
  const std::string& name = as_text(required_field(turn, {"role", "from"}, "a message"), "role");
  if (is_among(name, {"user", "human"})) return "user";
  if (is_among(name, {"assistant", "gpt", "bot", "model"})) return "assistant";
  if (is_among(name, {"system", "developer"})) return "system";
  if (is_among(name, {"tool_call", "function_call"})) return "call";
  if (is_among(name,
               {"tool", "function", "tool_response", "function_response", "observation", "observations", "ipython"})) {
    return "tool";
  }
  throw BadRecord("unknown role", str('"', name.substr(0, 80), "\" is not system, user, assistant or tool"));
}

// The rest, such as name and tool_call_id, is the template's business.
bool is_read_here(std::string_view key, const Json& value) {
  return is_among(key, {"role", "from", "content", "value", "tool_calls", "function_call", "reasoning_content",
                        "reasoning_details"}) ||
         is_mark_field(key) || (value.is_string() && is_among(key, {"reasoning", "thinking", "refusal"}));
}

// White space aside, since a copy of some pieces of text may join them in any way.
bool holds(std::string whole, std::string part) {
  for (std::string* text : {&whole, &part}) {
    std::erase_if(*text, [](char letter) { return std::string_view(kBlanks).find(letter) != std::string_view::npos; });
  }
  return ::memmem(whole.data(), whole.size(), part.data(), part.size()) != nullptr;  // in linear time
}

[[noreturn]] void reject_left_out(std::string_view name, std::string_view beside) {
  throw BadRecord(str("a message's ", name, " would be left out"),
                  str("it differs from the message's ", beside, "; keep one of the two"));
}

// Null unless it is text: a flag of that name is a label.
const Json* refusal_of(const Json& turn) {
  const Json* given = filled_field(turn, {"refusal"});
  return given != nullptr && given->is_string() ? given : nullptr;
}

void check_refusal(const Json& turn, const Content& content) {
  const Json* refusal = refusal_of(turn);
  if (refusal != nullptr && !holds(content.text, as_text(*refusal, "refusal"))) reject_left_out("refusal", "content");
}

// OpenRouter's list, which mostly repeats `reasoning`. An encrypted item has no text.
void read_reasoning_details(const Json& turn, Content& content) {
  const std::optional<Json> details = unquoted_field(turn, {"reasoning_details"});
  if (!details) return;
  std::string thought;
  for (const Json& item : details->is_array() ? *details : Json::array({*details})) {
    const Json* type = field(item, {"type"});
    if (const Json* text = filled_field(item, {"text", "summary"})) {
      thought += as_text(*text, "the text in reasoning_details");
    } else if (!is_blank(item) && (type == nullptr || !as_text(*type, "type").starts_with("reasoning."))) {
      malformed("an item of reasoning_details has neither text nor summary");
    }
  }
  const bool has_block = content.text.find("</think>") != std::string::npos;
  if (holds(content.reasoning, thought) || (has_block && holds(content.text, thought))) return;
  if (has_block || !content.reasoning.empty()) reject_left_out("reasoning_details", "other reasoning");
  content.reasoning = std::move(thought);
}

// Some clients repeat a call under its older name, and tables fill that with nulls.
std::optional<Json> calls_of(const Json& turn) {
  std::optional<Json> calls = unquoted_field(turn, {"tool_calls"}), older = unquoted_field(turn, {"function_call"});
  if (!older || std::all_of(older->begin(), older->end(), is_blank)) return calls;
  if (!calls) return older;
  const Json listed = listed_calls(*calls), repeated = listed_calls(*older);
  const auto is_repeated = [&](const Json& call) {
    const Json &one = call["function"], &other = repeated[0]["function"];
    return one["name"] == other["name"] && one["arguments"] == other["arguments"];
  };
  if (repeated.size() > 1 || std::none_of(listed.begin(), listed.end(), is_repeated)) {
    reject_left_out("function_call", "tool_calls");
  }
  return calls;
}

void read_reasoning(const Json& turn, Content& content) {
  for (const std::string_view name : {"reasoning_content", "reasoning", "thinking"}) {
    const Json* given = filled_field(turn, {name});
    if (given == nullptr) continue;
    if (given->is_array() && name != "reasoning_content") malformed(name, " is a list; call it reasoning_content");
    if (!given->is_string() && name != "reasoning_content") continue;
    if (!given->is_string() && !given->is_array()) malformed(name, " must be a string, not ", given->type_name());
    Content thought = read_words(*given, name);
    if (thought.text == content.reasoning) continue;
    if (!content.reasoning.empty()) throw BadRecord("ambiguous", str("a message has ", name, " and other reasoning"));
    content.reasoning = std::move(thought.text);
    for (const MarkedPart& part : thought.parts) content.parts.push_back({true, part.begin, part.end, part.mark});
  }
  read_reasoning_details(turn, content);
}

// An answer whose parts are all masked has no stop token to train either.
bool masks_all(const Content& content) {
  size_t masked = 0;
  for (const MarkedPart& part : content.parts) masked += part.mark.masks() ? part.end - part.begin : 0;
  return masked > 0 && masked == content.text.size() + content.reasoning.size();
}

void read_ranges_of(const Json& turn, Content& content) {
  for (const bool of_reasoning : {false, true}) {
    const std::vector<MarkedPart> ranges =
        read_ranges(turn, of_reasoning ? content.reasoning : content.text, of_reasoning);
    if (ranges.empty()) continue;
    if (std::ranges::count(content.parts, of_reasoning, &MarkedPart::of_reasoning) > 0) {
      malformed("a message has both train_detail and marks on its parts");
    }
    content.parts.insert(content.parts.end(), ranges.begin(), ranges.end());
  }
}

}  // namespace

void Conversation::push(std::string_view role, std::string text, std::vector<PicturePart> pictures) {
  for (PicturePart& picture : pictures) {
    pictures_.emplace_back(std::move(picture)).message = static_cast<int32_t>(messages_.size());
  }
  Json& message = messages_.emplace_back(Json::object());
  message.get_ref<Json::object_t&>().reserve(kUsualFields);  // growing would copy the text
  message["role"] = role;
  message["content"] = std::move(text);
  chat_.losses.push_back({std::string(role)});
}

void Conversation::add_turns(const Json& turns) {
  for (const Json& turn : turns) {  // first, so that no other fault gets such a record dropped
    refuse_media(turn);
    if (const Json* content = field(turn, {"content", "value"})) refuse_media_parts(*content);
  }
  for (const Json& turn : turns) add_turn(turn);
}

void Conversation::add(std::string_view role, const Json& content) {
  add_message(std::string(role), Json{{"content", content}});
}

void Conversation::add_turn(const Json& turn) {
  if (field(turn, {"role", "from"}) == nullptr && field(turn, {"human", "user", "input"}) != nullptr) {
    add_exchange(turn);
  } else if (const std::string role = role_of(turn); role == "call") {
    add_call_turn(turn);
  } else {
    add_message(role, turn);
  }
}

// ShareGPT's {human, assistant} and XTuner's {system, input, output}.
void Conversation::add_exchange(const Json& turn) {
  if (const Json* system = filled_field(turn, {"system"})) default_system(*system);
  add("user", *field(turn, {"human", "user", "input"}));
  add("assistant", required_field(turn, {"assistant", "gpt", "bot", "output"}, "a turn with a question"));
  MessageLoss& loss = chat_.losses.back();
  const Mark mark = read_mark(turn, true);
  loss.mark = within(loss.mark, mark);
  for (MarkedPart& part : loss.parts) part.mark = within(part.mark, mark);
}

void Conversation::add_message(const std::string& role, const Json& turn) {
  const bool is_answer = role == "assistant";
  const Mark mark = read_mark(turn, is_answer);
  const std::optional<Json> calls = calls_of(turn);
  Content content;
  if (const Json* refusal = refusal_of(turn);
      refusal != nullptr && is_answer && filled_field(turn, {"content", "value"}) == nullptr) {
    content = read_content(*refusal);
  } else if (field(turn, {"content", "value"}) != nullptr ||
             (!calls && filled_field(turn, {"function_calls"}) == nullptr)) {
    const Json& given = required_field(turn, {"content", "value"}, "a message");
    content = role == "tool" ? read_result(given, turn) : read_content(given, turn, is_answer);
  }
  for (Content::Result& result : content.results) {
    push("tool", std::move(result.text), std::move(result.pictures));
    if (!result.call_id.empty()) messages_.back()["tool_call_id"] = result.call_id;
    chat_.losses.back().mark = within(result.mark, mark);
  }
  if (!content.results.empty() && content.text.empty() && content.pictures.empty() && content.calls.empty() && !calls)
    return;

  constexpr size_t kBareFields = 2;  // the role and the content, which is all that most messages have
  const bool has_more = turn.size() > kBareFields;
  if (has_more) {
    check_refusal(turn, content);
    read_reasoning(turn, content);
    read_ranges_of(turn, content);
  }
  const bool is_masked = masks_all(content) && !calls && content.calls.empty();
  push(role, std::move(content.text), std::move(content.pictures));
  MessageLoss& loss = chat_.losses.back();
  loss.mark = is_masked ? Mark{.trained = false} : mark;
  loss.parts = std::move(content.parts);
  for (MarkedPart& part : loss.parts) part.mark = within(part.mark, mark);
  set_reasoning(content.reasoning);
  if (calls) add_calls(*calls, mark);
  for (const Content::Call& call : content.calls) add_calls(call.json, within(call.mark, mark));
  if (!has_more) return;
  auto& fields = messages_.back().get_ref<Json::object_t&>();
  for (const auto& [key, value] : turn.get_ref<const Json::object_t&>()) {
    // These keys are new, and looking each one up would take quadratic time.
    if (!value.is_null() && !is_read_here(key, value)) fields.emplace_back(key, value);
  }
}

// The calls join the assistant's message before them.
void Conversation::add_call_turn(const Json& turn) {
  const Json& given = required_field(turn, {"content", "value"}, "a message");
  if (has_ranges(turn) ||
      (given.is_array() && read_listed_marks(turn, given.size(), true) != std::vector<Mark>(given.size()))) {
    malformed("a message of calls is marked as a whole, with loss; it takes no train_detail and no list of marks");
  }
  Content content = read_call_turn(given);
  check_refusal(turn, content);
  if (messages_.empty() || !chat_.losses.back().is_answer() || chat_.losses.back().in_prompt) push("assistant", "");
  Mark mark = read_mark(turn, true);
  const bool has_own_text = !is_blank(messages_.back()["content"]) && !messages_.back().contains("tool_calls");
  if (mark == Mark() && !has_own_text) mark = chat_.losses.back().mark;
  for (const Content::Call& call : content.calls) add_calls(call.json, mark);
  messages_.back()["content"].get_ref<std::string&>() += content.text;
  content.reasoning = messages_.back().value("reasoning_content", "");
  read_reasoning(turn, content);
  set_reasoning(content.reasoning);
}

// The template's own text in an answer, such as a call's tags and the stop token, goes with its calls.
void Conversation::add_calls(const Json& calls, const Mark& outer) {
  Json& message = messages_.back();
  MessageLoss& loss = chat_.losses.back();
  for (Json& call : listed_calls(calls)) {
    if (const Mark mark = within(read_mark(call, true), outer); mark != loss.mark) {
      if (message.contains("tool_calls")) malformed("the calls of one turn have two values of loss or loss_scale");
      mark_the_rest(loss.parts, false, as_text(message["content"], "content").size(), loss.mark);
      mark_the_rest(loss.parts, true, message.value("reasoning_content", "").size(), loss.mark);
      loss.mark = mark;
    }
    message["tool_calls"].push_back(std::move(call));
    chat_.needs.insert("tool_calls");
  }
}

void Conversation::end_prompt() {
  for (MessageLoss& loss : chat_.losses) loss.in_prompt = true;
}

void Conversation::set_reasoning(const std::string& reasoning) {
  if (reasoning.empty()) return;
  messages_.back()["reasoning_content"] = reasoning;
  chat_.needs.insert("reasoning_content");
}

void Conversation::default_system(const Json& content) {
  if (!messages_.empty() && chat_.losses.front().role == "system") return;
  if (!content.is_string() && !content.is_array()) malformed("system must be a string, not ", content.type_name());
  messages_.insert(messages_.begin(), Json{{"role", "system"}, {"content", read_words(content, "system").text}});
  for (PicturePart& picture : pictures_) ++picture.message;
  chat_.losses.insert(chat_.losses.begin(), MessageLoss{"system"});
}

void Conversation::remark(std::string reason, std::string detail) {
  chat_.remarks.push_back({std::move(reason), std::move(detail)});
}

Chat Conversation::as_chat() && {
  chat_.request.messages = std::make_shared<const Json>(std::move(messages_));
  return std::move(chat_);
}

}  // namespace longhaul::data::records

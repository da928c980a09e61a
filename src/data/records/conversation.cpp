#include "data/records/conversation.hpp"

#include <utility>

#include "data/records/content.hpp"
#include "data/records/tools.hpp"

namespace longhaul::data::records {
namespace {

constexpr double kMaxWeight = 1e30;  // well within a float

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

template <class Value>
void set_once(std::optional<Value>& setting, Value value, std::string_view name) {
  if (setting && *setting != value) malformed("one turn has two values of ", name);
  setting = value;
}

// ms-swift's `loss` and `loss_scale`, axolotl's `train` and OpenAI's `weight`.
void read_loss(const Json& turn, MessageLoss& loss) {
  for (const std::string_view name : {"loss", "train"}) {
    const std::optional<Json> given = unquoted_field(turn, {name});
    if (!given) continue;
    if (!given->is_boolean() && *given != 0 && *given != 1) malformed(name, " on a message must be true or false");
    set_once(loss.trained, *given == true || *given == 1, "loss");
  }
  for (const std::string_view name : {"loss_scale", "weight"}) {
    const std::optional<Json> given = unquoted_field(turn, {name});
    if (!given) continue;
    const double weight = given->is_boolean() ? given->get<bool>() : given->is_number() ? given->get<double>() : -1;
    if (weight < 0 || weight > kMaxWeight) malformed(name, " on a message must be a number from 0 to ", kMaxWeight);
    const bool only_restates = name == "weight" && weight == 1 && loss.is_answer();
    if (!only_restates) set_once(loss.weight, static_cast<float>(weight), "loss_scale");
  }
}

// The rest, such as name and tool_call_id, is the template's business.
bool is_read_here(std::string_view key) {
  return is_among(key, {"role", "from", "content", "value", "tool_calls", "function_call", "reasoning_content", "loss",
                        "train", "loss_scale", "weight"});
}

}  // namespace

void Conversation::push(std::string_view role, std::string text) {
  Json& message = messages_.emplace_back(Json::object());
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
  read_loss(turn, chat_.losses.back());
}

// ShareGPT's {human, assistant} and XTuner's {system, input, output}.
void Conversation::add_exchange(const Json& turn) {
  if (const Json* system = filled_field(turn, {"system"})) default_system(*system);
  add("user", *field(turn, {"human", "user", "input"}));
  add("assistant", required_field(turn, {"assistant", "gpt", "bot", "output"}, "a turn with a question"));
}

void Conversation::add_message(const std::string& role, const Json& turn) {
  const std::optional<Json> calls = unquoted_field(turn, {"tool_calls", "function_call"});
  Content content;
  if (!calls || field(turn, {"content", "value"}) != nullptr) {
    const Json& given = required_field(turn, {"content", "value"}, "a message");
    content = role == "tool" ? Content{result_text(given)} : read_content(given);
  }
  for (Content::Result& result : content.results) {
    push("tool", std::move(result.text));
    if (!result.call_id.empty()) messages_.back()["tool_call_id"] = result.call_id;
    read_loss(turn, chat_.losses.back());
  }
  if (!content.results.empty() && content.text.empty() && content.calls.empty() && !calls) return;

  push(role, std::move(content.text));
  if (calls) add_calls(*calls);
  for (const Json& call : content.calls) add_calls(call);
  for (const auto& [key, value] : turn.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && !is_read_here(key)) messages_.back()[key] = value;
  }
  if (const Json* reasoning = filled_field(turn, {"reasoning_content"})) {
    content.reasoning = as_text(*reasoning, "reasoning_content");
  }
  if (!content.reasoning.empty()) {
    default_reasoning(content.reasoning);
    chat_.needs.insert("reasoning_content");
  }
  if (const Json* reasoning = filled_field(turn, {"reasoning", "thinking"})) default_reasoning(*reasoning);
}

// The calls join the assistant's message before them. LLaMA-Factory lets a thought precede their JSON.
void Conversation::add_call_turn(const Json& turn) {
  Json calls = required_field(turn, {"content", "value"}, "a message");
  if (messages_.empty() || !chat_.losses.back().is_answer() || chat_.losses.back().in_prompt) push("assistant", "");
  if (calls.is_string()) {
    constexpr std::string_view kEnd = "</think>";
    auto& text = calls.get_ref<std::string&>();
    if (const size_t end = text.find(kEnd); text.starts_with("<think>") && end != std::string::npos) {
      messages_.back()["content"].get_ref<std::string&>() += text.substr(0, end + kEnd.size());
      text.erase(0, end + kEnd.size());
    }
  }
  add_calls(calls);
}

void Conversation::add_calls(const Json& calls) {
  for (Json& call : listed_calls(calls)) {
    messages_.back()["tool_calls"].push_back(std::move(call));
    chat_.needs.insert("tool_calls");
  }
}

void Conversation::end_prompt() {
  for (MessageLoss& loss : chat_.losses) loss.in_prompt = true;
}

void Conversation::default_reasoning(const Json& reasoning) {
  if (!reasoning.is_string() || messages_.empty() || messages_.back().contains("reasoning_content")) return;
  messages_.back()["reasoning_content"] = reasoning;
  chat_.has_reasoning = true;
}

void Conversation::default_system(const Json& content) {
  if (!messages_.empty() && chat_.losses.front().role == "system") return;
  if (!content.is_string() && !content.is_array()) malformed("system must be a string, not ", content.type_name());
  messages_.insert(messages_.begin(), Json{{"role", "system"}, {"content", read_content(content).text}});
  chat_.losses.insert(chat_.losses.begin(), MessageLoss{"system"});
}

void Conversation::remark(std::string reason, std::string detail) {
  chat_.remarks.push_back({std::move(reason), std::move(detail)});
}

Chat Conversation::as_chat() const {
  Chat chat = chat_;
  chat.messages = messages_.dump();
  return chat;
}

}  // namespace longhaul::data::records

#include "longhaul/data/record.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>
#include <map>

#include "base/json.hpp"

namespace longhaul::data {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr int kMaxNesting = 200;  // copying and printing JSON recurse

template <class... Parts>
[[noreturn]] void malformed(const Parts&... parts) {
  throw BadRecord("malformed", str(parts...));
}

// ---- JSON and its fields

// Bounds the nesting, and turns the NaN and Infinity that Python writes into null.
std::string standard_json(std::string_view text) {
  std::string out;
  size_t copied = 0;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (byte == '{' || byte == '[') {
      if (++depth > kMaxNesting) malformed("nested more than ", kMaxNesting, " levels deep");
    } else if (byte == '}' || byte == ']') {
      --depth;
    } else if (byte == 'N' || byte == 'I' || byte == '-') {
      for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
        if (!text.substr(at).starts_with(word)) continue;
        out.append(text.substr(copied, at - copied)).append("null");
        copied = at + word.size();
        at = copied - 1;
        break;
      }
    }
  }
  return out.append(text.substr(copied));
}

// `field` names the string that held the JSON; it is empty for the record itself.
Json parse_json(std::string_view text, std::string_view field) {
  try {
    return Json::parse(standard_json(text));
  } catch (const Json::exception& error) {
    std::string_view why = error.what();
    if (why.find("ill-formed UTF-8") != std::string_view::npos) throw BadRecord("not UTF-8", "save the file as UTF-8");
    why = why.substr(0, why.find("; last read"));  // which may be as long as the record
    if (const size_t dash = why.find(" - "); dash != std::string_view::npos) why.remove_prefix(dash + 3);
    throw BadRecord("not valid JSON", str(field, field.empty() ? "" : ": ", why.substr(0, 200)));
  }
}

// Many datasets store objects as JSON text.
Json unquoted(const Json& value, std::string_view field) {
  return value.is_string() ? parse_json(value.get_ref<const std::string&>(), field) : value;
}

// Without case and surrounding spaces.
std::string folded(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(' '), name.size()));
  std::string out(name.substr(0, name.find_last_not_of(' ') + 1));
  for (char& letter : out) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return out;
}

bool is_among(std::string_view name, Names names) { return std::ranges::find(names, name) != names.end(); }

// The first of these fields that the object has. A null counts as absent; an exact name wins over a folded one.
const Json* field(const Json& object, Names names) {
  for (const std::string_view name : names) {
    const Json* found = nullptr;
    for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
      if (value.is_null()) continue;
      if (key == name) return &value;
      if (key.size() >= name.size() && folded(key) == name) found = &value;
    }
    if (found != nullptr) return found;
  }
  return nullptr;
}

bool is_blank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

const Json* filled_field(const Json& object, Names names) {
  const Json* value = field(object, names);
  return value == nullptr || is_blank(*value) ? nullptr : value;
}

const Json& required_field(const Json& object, Names names, std::string_view owner) {
  if (!object.is_object()) malformed(owner, " must be an object, not ", object.type_name());
  const Json* value = field(object, names);
  if (value == nullptr) malformed(owner, " has no ", *names.begin());
  return *value;
}

const std::string& as_text(const Json& value, std::string_view name) {
  if (!value.is_string()) malformed(name, " must be a string, not ", value.type_name());
  return value.get_ref<const std::string&>();
}

Json as_list(const Json& value, std::string_view name) {
  Json list = unquoted(value, name);
  if (!list.is_array()) malformed(name, " must be a list, not ", list.type_name());
  return list;
}

void refuse_fields(const Json& object, Names names, std::string_view fix) {
  for (const std::string_view name : names) {
    if (filled_field(object, {name}) != nullptr) refuse("the field ", name, " is not supported; ", fix);
  }
}

void refuse_media(const Json& object) {
  refuse_fields(object, {"image", "images", "audio", "audios", "video", "videos"}, "only text can be trained on");
}

// ---- Pre-tokenized records

// The list's numbers, of which there must be `count`, if that is given.
std::vector<double> numbers(const Json& list, std::string_view name, std::optional<size_t> count) {
  if (!list.is_array()) malformed(name, " must be a list of numbers, not ", list.type_name());
  if (count && list.size() != *count) malformed(name, " has ", list.size(), " values, but input_ids has ", *count);
  std::vector<double> values;
  values.reserve(list.size());
  for (const Json& value : list) {
    if (!value.is_number()) malformed(name, " must hold numbers, not ", value.type_name());
    values.push_back(value.get<double>());
  }
  return values;
}

int32_t token(double id, std::string_view name, int64_t vocab_size) {
  if (id != std::floor(id)) malformed(name, " must hold whole numbers, not ", id);
  check_token(id, name, vocab_size);
  return static_cast<int32_t>(id);
}

// What is left once the padding that attention_mask marks is taken off both ends.
std::pair<int64_t, int64_t> unpadded_range(const Json& record, size_t length) {
  const Json* given = field(record, {"attention_mask"});
  if (given == nullptr) return {0, length};
  const std::vector<double> mask = numbers(*given, "attention_mask", length);
  const auto begin = std::find_if(mask.begin(), mask.end(), [](double value) { return value != 0; });
  const auto end = std::find_if(begin, mask.end(), [](double value) { return value != 1; });
  if (std::any_of(end, mask.end(), [](double value) { return value != 0; })) {
    refuse("an attention_mask may only mark padding at the ends; write one document a record");
  }
  return {begin - mask.begin(), end - mask.begin()};
}

Sample parse_tokens(const Json& record, const Json& input_ids, int64_t vocab_size) {
  refuse_fields(record, {"completion_mask", "assistant_masks", "loss_mask"}, "write labels, with -100 for no loss");
  refuse_fields(record, {"position_ids", "seq_lengths"}, "write one document a record, and remove the field");
  Sample sample;
  for (const double id : numbers(input_ids, "input_ids", {}))
    sample.tokens.push_back(token(id, "input_ids", vocab_size));
  const size_t length = sample.tokens.size();
  if (const Json* labels = field(record, {"labels"})) {
    for (const double id : numbers(*labels, "labels", length)) {
      sample.labels.push_back(id == kNoLabel ? kNoLabel : token(id, "labels", vocab_size));
    }
  } else {
    sample.labels = sample.tokens;
  }
  if (const Json* weights = field(record, {"loss_scale"})) {
    for (const double weight : numbers(*weights, "loss_scale", length)) {
      if (std::abs(weight) > 1e30) malformed("loss_scale holds ", weight, ", which is too large");
      sample.weights.push_back(static_cast<float>(weight));
    }
  }
  const auto [begin, end] = unpadded_range(record, length);
  if (begin == end) throw BadRecord("empty", "input_ids has no token");
  return sample.slice(begin, end);
}

// ---- Chats

Json message(std::string_view role, const std::string& content) { return {{"role", role}, {"content", content}}; }

std::string role_of(const Json& turn) {
  static const std::map<std::string, std::string> roles{
      {"system", "system"},    {"user", "user"},        {"human", "user"},         {"assistant", "assistant"},
      {"gpt", "assistant"},    {"bot", "assistant"},    {"tool_call", "call"},     {"function_call", "call"},
      {"tool", "tool"},        {"function", "tool"},    {"tool_response", "tool"}, {"function_response", "tool"},
      {"observation", "tool"}, {"observations", "tool"}};
  const std::string& name = as_text(required_field(turn, {"role", "from"}, "a message"), "role");
  const auto known = roles.find(folded(name));
  if (known == roles.end()) {
    throw BadRecord("unknown role", str('"', name.substr(0, 80), "\" is not system, user, assistant or tool"));
  }
  return known->second;
}

// A string, or a list of typed parts.
std::string content_text(const Json& content) {
  if (!content.is_array()) return as_text(content, "content");
  std::string text;
  for (const Json& part : content) {
    const std::string& type = as_text(required_field(part, {"type"}, "a part of content"), "type");
    if (type != "text") refuse("content of type ", type, " is not supported; only text can be trained on");
    text += as_text(required_field(part, {"text"}, "a text part"), "text");
  }
  return text;
}

// One call or several, bare or under `function`, as OpenAI writes them but with the arguments as objects.
void append_calls(const Json& given, Json& assistant) {
  Json calls = unquoted(given, "tool_calls");
  if (!calls.is_array()) calls = Json::array({calls});
  for (Json& call : calls) {
    if (!call.contains("function")) call = {{"type", "function"}, {"function", call}};
    Json& function = call["function"];
    as_text(required_field(function, {"name"}, "a tool call"), "a tool call's name");
    const Json* arguments = filled_field(function, {"arguments", "parameters"});
    function["arguments"] = arguments == nullptr ? Json::object() : unquoted(*arguments, "arguments");
    assistant["tool_calls"].push_back(std::move(call));
  }
}

// Only what restates the rule, that the assistant is trained and nobody else, may pass.
void refuse_own_loss(const Json& turn, bool trained) {
  for (const std::string_view name : {"loss", "loss_scale", "weight", "train"}) {
    const Json* value = field(turn, {name});
    if (value == nullptr || *value == Json(trained) || *value == Json(trained ? 1 : 0)) continue;
    refuse("the field ", name, " on a message is not supported; remove it, or write input_ids with labels");
  }
}

void append_turn(const Json& turn, Json& messages) {
  const std::string role = role_of(turn);
  refuse_media(turn);
  refuse_own_loss(turn, role == "assistant" || role == "call");
  if (role == "call") {
    if (messages.empty() || messages.back()["role"] != "assistant") messages.push_back(message("assistant", ""));
    append_calls(required_field(turn, {"content", "value"}, "a message"), messages.back());
    return;
  }
  const Json* calls = filled_field(turn, {"tool_calls", "function_call"});
  const bool only_calls = calls != nullptr && field(turn, {"content", "value"}) == nullptr;
  Json out = message(role, only_calls ? "" : content_text(required_field(turn, {"content", "value"}, "a message")));
  if (calls != nullptr) append_calls(*calls, out);
  for (const auto& [key, value] : turn.get_ref<const Json::object_t&>()) {  // name, tool_call_id, reasoning_content...
    const bool taken = is_among(folded(key), {"role", "from", "content", "value", "tool_calls", "function_call"});
    if (!taken && !value.is_null()) out[key] = value;
  }
  messages.push_back(std::move(out));
}

Json listed_messages(const Json& turns) {
  Json messages = Json::array();
  for (const Json& turn : as_list(turns, "messages")) append_turn(turn, messages);
  if (messages.empty()) throw BadRecord("empty", "the conversation has no message");
  return messages;
}

Json alpaca_messages(const Json& record, const Json& instruction) {
  Json messages = Json::array();
  if (const Json* history = filled_field(record, {"history"})) {
    for (const Json& pair : as_list(*history, "history")) {
      if (!pair.is_array() || pair.size() != 2) malformed("history must be a list of [question, answer] pairs");
      messages.push_back(message("user", as_text(pair[0], "history")));
      messages.push_back(message("assistant", as_text(pair[1], "history")));
    }
  }
  std::string question = as_text(instruction, "instruction");
  if (const Json* input = filled_field(record, {"input"})) {
    question += (question.empty() ? "" : "\n") + as_text(*input, "input");
  }
  messages.push_back(message("user", question));
  messages.push_back(
      message("assistant", as_text(required_field(record, {"output"}, "a record with instruction"), "output")));
  return messages;
}

void add_system(const Json& record, const RecordRules& rules, Json& messages) {
  if (messages[0]["role"] == "system") return;
  const Json* own = filled_field(record, {"system", "system_prompt"});
  if (own == nullptr && !rules.system) return;
  messages.insert(messages.begin(), message("system", own != nullptr ? as_text(*own, "system") : *rules.system));
}

PlainText plain_text(std::string text) {
  if (text.empty()) throw BadRecord("empty", "the record has no text");
  return {std::move(text)};
}

Record parse_chat(const Json& record, Json messages, const RecordRules& rules) {
  refuse_fields(record, {"rejected", "rejected_response", "rejected_messages"}, "there is no preference training");
  refuse_fields(record, {"chat_template_kwargs"}, "set the variables in a chat_template of your own");
  add_system(record, rules, messages);

  Chat chat;
  if (const Json* given = filled_field(record, {"tools", "functions"})) {
    if (const Json tools = as_list(*given, "tools"); !tools.empty()) {
      chat.tools = tools.dump();
      chat.needs.insert("tools");
    }
  }
  for (const Json& turn : messages) {
    for (const char* name : {"tool_calls", "reasoning_content"}) {
      if (filled_field(turn, {name}) != nullptr) chat.needs.insert(name);
    }
  }
  if (rules.use_chat_template) {
    chat.messages = messages.dump();
    return chat;
  }
  if (!chat.needs.empty()) throw BadRecord("needs a chat template", str("plain text cannot hold ", join(chat.needs)));
  std::vector<std::string> contents;
  for (const Json& turn : messages) {
    if (!is_blank(turn["content"])) contents.push_back(as_text(turn["content"], "content"));
  }
  return plain_text(join(contents, "\n"));
}

[[noreturn]] void reject_unknown_kind(const Json& record) {
  std::vector<std::string> names;
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && names.size() < 12) names.push_back(key.substr(0, 40));
  }
  throw BadRecord("unknown kind of record",
                  str("it needs messages, conversations, instruction and output, text, or input_ids, but has ",
                      names.empty() ? "no value" : join(names)));
}

}  // namespace

void check_token(double id, std::string_view field, int64_t vocab_size) {
  if (id >= 0 && id < static_cast<double>(vocab_size)) return;
  refuse("token id ", fixed(id, 0), " in ", field, " is outside the model's vocabulary (vocab_size is ", vocab_size,
         "); use the tokenizer that belongs to this model");
}

Record parse_record(std::string_view json, const RecordRules& rules) {
  const Json record = parse_json(json, "");
  if (!record.is_object()) malformed("a record must be an object, not ", record.type_name());
  refuse_media(record);
  if (const Json* ids = field(record, {"input_ids"})) return parse_tokens(record, *ids, rules.vocab_size);
  refuse_fields(record, {"loss_scale"}, "it goes with input_ids only");
  if (const Json* turns = field(record, {"messages", "conversations", "conversation"})) {
    return parse_chat(record, listed_messages(*turns), rules);
  }
  if (const Json* instruction = field(record, {"instruction"})) {
    return parse_chat(record, alpaca_messages(record, *instruction), rules);
  }
  if (const Json* text = field(record, {"text"})) return plain_text(as_text(*text, "text"));
  reject_unknown_kind(record);
}

}  // namespace longhaul::data

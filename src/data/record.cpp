#include "longhaul/data/record.hpp"

#include <algorithm>
#include <memory>

#include "data/records/conversation.hpp"
#include "data/records/leftovers.hpp"
#include "data/records/marks.hpp"
#include "data/records/pairs.hpp"
#include "data/records/pictures.hpp"
#include "data/records/tokens.hpp"
#include "data/records/tools.hpp"

namespace longhaul::data {
namespace records {
namespace {

constexpr const char* kPicturesNeedChats = "pictures need a chat; chat_template: raw trains one without its roles";

PlainText plain_text(std::string text, std::vector<Remark> remarks) {
  if (text.empty()) throw BadRecord("empty", "the record has no text");
  return {std::move(text), std::move(remarks)};
}

// The contents, a line each.
PlainText without_template(Chat chat) {
  if (!chat.pictures.empty()) refuse("use_chat_template is false, but ", kPicturesNeedChats);
  if (!chat.needs.empty()) throw BadRecord("needs a chat template", str("plain text cannot hold ", join(chat.needs)));
  for (const MessageLoss& loss : chat.losses) {
    const bool usual = loss.is_answer();
    const auto is_usual = [&](const Mark& mark) {
      return mark.trained.value_or(usual) == usual && mark.weight.value_or(usual) == static_cast<float>(usual);
    };
    if (is_usual(loss.mark) && std::ranges::all_of(loss.parts, is_usual, &MarkedPart::mark)) continue;
    refuse("loss or loss_scale on a message does not go with use_chat_template: false, which trains every token; ",
           "set chat_template: raw instead");
  }
  std::vector<std::string> contents;
  for (const Json& message : *chat.request.messages) {
    if (!is_blank(message["content"])) contents.push_back(as_text(message["content"], "content"));
  }
  return plain_text(join(contents, "\n"), std::move(chat.remarks));
}

// A table has a null for each variable that only other records set.
text::ChatRequest::Part with_variables(const text::ChatRequest::Part& given, const Json& more) {
  if (!more.is_object()) malformed("chat_template_kwargs must be an object, not ", more.type_name());
  std::vector<JsonMember> members;
  for (const Json* object : {given.get(), &more}) {
    if (object == nullptr) continue;
    for (const auto& [name, value] : object->get_ref<const Json::object_t&>()) {
      if (!value.is_null()) members.emplace_back(name, value);
    }
  }
  const Json variables = json_object_of(members);
  for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
    if (variables.contains(name)) refuse("chat_template_kwargs cannot set ", name, ", which comes from the record");
  }
  return variables.empty() ? nullptr : std::make_shared<const Json>(variables);
}

Record parse_chat(const Json& record, Conversation conversation, const RecordRules& rules) {
  refuse_preferences(record);
  check_marks_of_chat(record);
  if (conversation.messages().empty()) throw BadRecord("empty", "the conversation has no message");
  if (const Json* system = filled_field(record, {"system", "system_prompt"})) {
    conversation.default_system(*system);
  } else if (rules.system) {
    conversation.default_system(*rules.system);
  }
  reject_leftovers(record, conversation.messages());
  std::vector<PicturePart> parts = conversation.take_pictures();
  Chat chat = std::move(conversation).as_chat();
  if (rules.takes_pictures) {
    place_pictures(record, std::move(parts), chat);
  } else if (!parts.empty()) {
    refuse("content of type image is not supported; ", rules.lack_of_tower);
  }
  if (const std::optional<Json> tools = unquoted_field(record, {"tools", "functions"})) {
    chat.request.tools = std::make_shared<const Json>(listed_tools(*tools));
    chat.needs.insert("tools");
  }
  const std::optional<Json> own = unquoted_field(record, {"chat_template_kwargs"});
  chat.request.variables = own ? with_variables(rules.variables, *own) : rules.variables;
  if (rules.use_chat_template) return chat;
  return without_template(std::move(chat));
}

[[noreturn]] void reject_unknown_kind(const Json& record) {
  if (filled_field(record, {"chosen", "chosen_input_ids"}) != nullptr) {
    throw BadRecord("a pair of answers", "to train on preferences, set rlhf_type to dpo, orpo, simpo, cpo or kto");
  }
  std::vector<std::string> names;
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    if (!is_blank(value) && names.size() < 12) names.push_back(key.substr(0, 40));
  }
  const bool is_known = field(record, {"input_ids", "messages", "conversations", "conversation", "text"}) != nullptr;
  if (is_known || names.empty()) throw BadRecord("empty", "the record has no text, message or token");
  throw BadRecord("unknown kind of record",
                  str("it needs messages, conversations, instruction and output, query and response, text, or "
                      "input_ids, but has ",
                      join(names), "; the key columns renames fields"));
}

// A corpus may call its text `content`, and one for pretraining with ms-swift `response`.
const Json* text_field(const Json& record, const RecordRules& rules) {
  if (const Json* text = filled_field(record, {"text"})) return text;
  if (field(record, {"role"}) != nullptr || has_question(record)) return nullptr;
  return rules.use_chat_template ? filled_field(record, {"content"}) : filled_field(record, {"content", "response"});
}

Record parse_object(const Json& record, const RecordRules& rules) {
  refuse_audio_and_video(record);
  if (!rules.takes_pictures) refuse_pictures(record, rules.lack_of_tower);
  check_marks_of_record(record);
  if (const Json* ids = filled_field(record, {"input_ids"})) {
    Sample sample = parse_tokens(record, *ids, rules.vocab_size);
    std::vector<GivenPicture> pictures = listed_pictures(record);
    if (pictures.empty()) return sample;
    return TokensWithPictures{.sample = std::move(sample), .pictures = std::move(pictures)};
  }
  refuse_fields(record, {"loss_scale"}, "it goes with input_ids, or on a message");
  if (const Json* turns = filled_field(record, {"messages", "conversations", "conversation"})) {
    Conversation conversation;
    if (turns->is_array()) {
      conversation.add_turns(*turns);
    } else {
      conversation.add_turns(as_list(*turns, "messages"));
    }
    return parse_chat(record, std::move(conversation), rules);
  }
  reject_segments(record);
  if (is_alpaca(record)) return parse_chat(record, alpaca_conversation(record), rules);
  if (const Json* text = text_field(record, rules); text != nullptr && !filled_field(record, {"instruction"})) {
    refuse_fields(record, {"image", "images"}, str("it is plain text, and ", kPicturesNeedChats));
    reject_token_masks(record);
    std::vector<Remark> remarks;
    if (filled_field(record, {"completion"}) != nullptr) check_marks_of_chat(record);  // the text is that chat's
    if (has_question(record)) {
      remarks.push_back({"only its field text is trained",
                         "it also has a question; for a chat, rename text with the key columns, to response if it "
                         "is the answer"});
    }
    return plain_text(as_text(*text, "text"), std::move(remarks));
  }
  if (has_question(record)) return parse_chat(record, pair_conversation(record), rules);
  reject_unknown_kind(record);
}

}  // namespace
}  // namespace records

text::ChatRequest::Part template_variables(const std::string& json) {
  return json.empty() ? nullptr : records::with_variables(nullptr, json_from(json));
}

void check_token(double id, std::string_view field, int64_t vocab_size) {
  if (id >= 0 && id < static_cast<double>(vocab_size)) return;
  refuse("token id ", fixed(id, 0), " in ", field, " is outside the model's vocabulary (vocab_size is ", vocab_size,
         "); use the tokenizer that belongs to this model");
}

Record parse_record(const RawRecord& raw, const RecordRules& rules) {
  const Json record = records::fields_of(raw);
  Record parsed = records::parse_object(record, rules);
  const auto note_origin = [&](auto* holder) {
    if (holder == nullptr || raw.file == nullptr) return;
    for (GivenPicture& picture : holder->pictures) {
      picture.data_file = *raw.file;
      picture.line = raw.line;
    }
  };
  note_origin(std::get_if<Chat>(&parsed));
  note_origin(std::get_if<TokensWithPictures>(&parsed));
  return parsed;
}

}  // namespace longhaul::data

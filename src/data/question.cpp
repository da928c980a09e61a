#include "longhaul/data/question.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/data/preference.hpp"
#include "longhaul/data/samples.hpp"

#include "base/utf8.hpp"
#include "data/model_names.hpp"
#include "data/readers/raw_row.hpp"
#include "data/records/pairs.hpp"
#include "data/selection.hpp"

namespace longhaul::data {
namespace {

// A question without its answer is read with a stand-in, which is then held back like any other.
Record parse_question(const RawRecord& raw, const RecordEncoder& encoder, bool& has_stand_in) {
  try {
    return encoder.parse_with_roles(raw);
  } catch (const BadRecord& bad) {
    if (bad.reason() != records::kNoAnswer) return encoder.parse(raw);
  }
  Json record = records::fields_of(raw);
  record["response"] = "?";
  has_stand_in = true;
  return encoder.parse_with_roles(with_fields(raw, std::move(record)));
}

// Returns the message; null if the chat does not end in an answer.
Json hold_back_answer(Chat& chat) {
  if (!chat.losses.back().is_answer()) return {};
  Json messages = *chat.request.messages, answer = std::move(messages.back());
  messages.erase(messages.size() - 1);
  if (messages.empty()) throw BadRecord("no question", "its only message is an answer");
  chat.losses.pop_back();
  chat.request.messages = std::make_shared<const Json>(std::move(messages));
  return answer;
}

// The last run of targets is the answer, unless nothing stands before it.
Sample hold_back_answer(Sample& sample) {
  const auto is_target = [](int32_t label) { return label != kNoLabel; };
  const auto last = std::find_if(sample.labels.rbegin(), sample.labels.rend(), is_target);
  const int64_t begin = sample.labels.rend() - std::find_if_not(last, sample.labels.rend(), is_target);
  if (begin <= 1) return {};
  Sample answer = sample.slice(begin, sample.labels.rend() - last);
  sample = sample.slice(0, begin);
  return answer;
}

Question chat_question(Chat chat, bool has_stand_in, const RecordEncoder& encoder, Json& fields) {
  const Json answer = hold_back_answer(chat);
  fields["messages"] = *chat.request.messages;
  if (chat.request.tools) fields["tools"] = *chat.request.tools;
  for (const GivenPicture& picture : chat.pictures) {
    fields["images"].push_back(picture.path.empty() ? Json() : Json(with_replacement_characters(picture.path)));
  }
  if (!answer.is_null() && !has_stand_in) {
    fields["labels"] = answer["content"];
    if (answer.contains("tool_calls")) fields["label_tool_calls"] = answer["tool_calls"];
  }
  return {.prompt = encoder.encode_prompt(chat), .kind = encoder.kind_of_chats()};
}

}  // namespace

Question question_of(const RawRecord& raw, const RecordEncoder& encoder) {
  const Json given = records::fields_of(raw);
  Json fields = Json::object();
  if (const Json* id = records::field(given, {"id"})) fields["id"] = *id;
  bool has_stand_in = false;
  Record record =
      parse_question(records::is_pair(given) ? split_preference(raw, false).sides.front() : raw, encoder, has_stand_in);
  Question question{.kind = RecordKind::text};
  if (Chat* chat = std::get_if<Chat>(&record)) {
    question = chat_question(std::move(*chat), has_stand_in, encoder, fields);
  } else if (const PlainText* plain = std::get_if<PlainText>(&record)) {
    fields["prompt"] = plain->text;
    question.prompt = encoder.encode_text_prompt(plain->text);
  } else {
    question.prompt = std::move(encoder.encode(std::move(record)).samples.front());
    const auto text_of = [&](const Sample& sample) {
      return with_replacement_characters(encoder.tokenizer().decode(sample.tokens));
    };
    const Sample answer = hold_back_answer(question.prompt);
    fields["prompt"] = text_of(question.prompt);
    if (answer.size() > 0) fields["labels"] = text_of(answer);
    question.prompt.labels.clear();
  }
  question.fields = std::make_shared<const Json>(std::move(fields));
  return question;
}

void for_each_record(const RunConfig& config, Split split, const std::function<void(const RawRecord&)>& take) {
  const Columns columns(config.columns);
  for (const DataSource& source : sources_of(config, split)) {
    const Selection selection(source, config, split);
    int64_t number = 0;
    for (const std::filesystem::path& file : source.files) {
      for (const auto reader = open_records(file, {}, columns); !selection.is_past_last(number); ++number) {
        std::optional<RawRecord> raw = reader->next();
        if (!raw) break;
        raw->file = &file;
        if (selection.copies(number) > 0) take(with_model_names(std::move(*raw), config));
      }
    }
  }
}

}  // namespace longhaul::data

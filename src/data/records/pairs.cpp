#include "data/records/pairs.hpp"

#include <vector>

namespace longhaul::data::records {
namespace {

// The field `standard`, or else the one alias that is filled. Guessing between two would train on the wrong text.
const Json* one_field(const Json& record, std::string_view standard, Names aliases) {
  const Json* found = filled_field(record, {standard});
  if (found != nullptr) return found;
  std::string_view found_as;
  for (const std::string_view alias : aliases) {
    const Json* value = filled_field(record, {alias});
    if (value == nullptr) continue;
    if (found != nullptr) {
      throw BadRecord("ambiguous", str("both ", found_as, " and ", alias, " could be the ", standard,
                                       "; choose one, as with columns: {", found_as, ": ", standard, '}'));
    }
    found = value;
    found_as = alias;
  }
  return found;
}

std::string instruction_with_input(const Json& record) {
  std::string question;
  for (const std::string_view name : {"instruction", "input"}) {
    const Json* part = filled_field(record, {name});
    if (part != nullptr) question += (question.empty() ? "" : "\n") + as_text(as_content(*part), name);
  }
  return question;
}

// Dolly's and SQuAD's passage follows the question, as Alpaca's `input` does.
Json with_context(const Json& record, Json question) {
  const Json* context = filled_field(record, {"context"});
  if (context == nullptr) return question;
  for (const Json& given : context->is_array() ? *context : Json::array({*context})) {
    const Json passage = as_content(given);
    if (!passage.is_string() || !question.is_string()) {
      malformed("context must be text, beside a question that is text; columns: {context: _} leaves it out");
    }
    question.get_ref<std::string&>() += (is_blank(question) ? "" : "\n") + as_text(passage, "context");
  }
  return question;
}

Conversation from_history(const Json& record) {
  Conversation conversation;
  const std::optional<Json> history = unquoted_field(record, {"history"});
  if (!history) return conversation;
  for (const Json& entry : as_list(*history, "history")) {
    if (entry.is_object()) {
      conversation.add_turns(Json::array({entry}));
    } else if (entry.is_array() && entry.size() == 2) {
      conversation.add("user", as_content(entry[0]));
      conversation.add("assistant", as_content(entry[1]));
    } else {
      malformed("history must be a list of [question, answer] pairs, or of messages");
    }
  }
  return conversation;
}

void add_answer(const Json& record, const Json& answer, Conversation& conversation) {
  const bool has_choices = answer.is_array() && !answer.empty() && answer[0].is_primitive();
  conversation.add("assistant", as_content(has_choices ? answer[0] : answer));
  if (has_choices && answer.size() > 1) conversation.remark("its answer is a list", "only the first is trained");
  if (const Json* reasoning = filled_field(record, {"reasoning_content"})) {
    conversation.set_reasoning(as_text(*reasoning, "reasoning_content"));
  }
}

}  // namespace

Json as_content(const Json& value) { return value.is_number() || value.is_binary() ? Json(json_text(value)) : value; }

std::optional<Json> as_turns(const Json& value) {
  Json turns = value;
  if (value.is_string() && value.get_ref<const std::string&>().starts_with("[{\"")) {
    try {
      turns = unquoted(value, "messages");
    } catch (const BadRecord&) {
      return std::nullopt;  // ordinary text that starts like JSON
    }
  }
  const bool has_turns = turns.is_array() && !turns.empty() && field(turns[0], {"role", "from"}) != nullptr &&
                         field(turns[0], {"content", "value", "tool_calls"}) != nullptr;
  return has_turns ? std::make_optional(std::move(turns)) : std::nullopt;
}

bool is_pair(const Json& record) {
  return filled_field(record, {"rejected", "rejected_response", "rejected_messages", "rejected_input_ids",
                               "rejected_images"}) != nullptr;
}

void refuse_preferences(const Json& record) {
  refuse_fields(record, {"rejected", "rejected_response", "rejected_messages"},
                "to train on preferences, set rlhf_type to dpo, orpo, simpo, cpo or kto");
}

bool is_alpaca(const Json& record) {
  const Json* output = field(record, {"output"});
  if (output == nullptr || field(record, {"instruction"}) == nullptr) return false;
  // In a table of mixed records, these cells may be empty because others are filled.
  if (is_blank(*output) && filled_field(record, {"response"}) != nullptr) return false;
  return filled_field(record, {"instruction", "input"}) != nullptr || (!is_blank(*output) && !has_question(record));
}

Conversation alpaca_conversation(const Json& record) {
  Conversation conversation = from_history(record);
  conversation.add("user", with_context(record, instruction_with_input(record)));
  const Json& output = *field(record, {"output"});
  add_answer(record, output, conversation);
  if (is_blank(output)) conversation.remark("its output is empty", "it teaches the model to say nothing");
  return conversation;
}

bool has_question(const Json& record) {
  return filled_field(record, {"query", "prompt", "instruction", "input", "question", "problem"}) != nullptr;
}

Conversation pair_conversation(const Json& record) {
  refuse_preferences(record);
  const bool has_instruction = filled_field(record, {"instruction"}) != nullptr;
  const Json* question =
      one_field(record, "query", {"prompt", has_instruction ? "instruction" : "input", "question", "problem"});
  const Json* answer = one_field(
      record, "response", {"completion", "output", "solution", "answer", "answers", "answer_key", "target", "targets"});
  if (answer == nullptr) answer = filled_field(record, {"content", "text"});
  if (answer == nullptr) {
    throw BadRecord(kNoAnswer,
                    "it has a question, but its response is missing or empty; the key columns renames fields");
  }

  Conversation conversation = from_history(record);
  const std::optional<Json> prompt = as_turns(*question);
  if (prompt) {
    conversation.add_turns(with_context(record, *prompt));
    conversation.end_prompt();
  } else if (question == filled_field(record, {"instruction"})) {
    conversation.add("user", with_context(record, instruction_with_input(record)));
  } else {
    conversation.add("user", with_context(record, as_content(*question)));
  }
  // After a question in words, JSON text is an answer like any other.
  if (const std::optional<Json> completion = prompt || !answer->is_string() ? as_turns(*answer) : std::nullopt) {
    conversation.add_turns(*completion);
  } else {
    add_answer(record, *answer, conversation);
  }
  return conversation;
}

}  // namespace longhaul::data::records

// Rewrites a record of preferences as the ordinary records of its sides, so that each side may be of any form.
#include <algorithm>
#include <memory>
#include <utility>

#include "longhaul/data/preference.hpp"

#include "data/readers/raw_row.hpp"
#include "data/records/fields.hpp"
#include "data/records/pairs.hpp"

namespace longhaul::data {
namespace records {
namespace {

const Names kChosen{"chosen", "chosen_response"}, kRejected{"rejected", "rejected_response"};
const Names kTurns{"messages", "conversations", "conversation"};
const Names kReasoning{"reasoning_content", "reasoning", "thinking"};

// A side has its own value of these under its prefix, as in rejected_tools.
const Names kOwnFields{"messages", "loss_scale", "input_ids", "labels", "attention_mask",    "system",    "tools",
                       "images",   "image",      "audios",    "videos", "reasoning_content", "reasoning", "thinking"};

Json without(Json record, Names names) {
  std::vector<JsonMember> kept;
  for (auto& [key, value] : record.get_ref<Json::object_t&>()) {
    if (!is_among(key, names)) kept.emplace_back(key, std::move(value));
  }
  return json_object_of(kept);
}

Json with(Json record, std::string_view name, Json value) {
  record = without(std::move(record), {name});
  record[std::string(name)] = std::move(value);
  return record;
}

// `shared`, with the fields that `record` gives this side alone.
Json with_own_fields(Json shared, const Json& record, std::string_view prefix) {
  if (filled_field(record, {str(prefix, "_images"), str(prefix, "_image")}) != nullptr) {
    shared = without(std::move(shared), {"images", "image"});  // under either name
  }
  for (const std::string_view name : kOwnFields) {
    if (const Json* own = filled_field(record, {str(prefix, '_', name)})) shared = with(std::move(shared), name, *own);
  }
  return shared;
}

bool has_role(const Json& turn, Names roles) {
  const Json* role = field(turn, {"role", "from"});
  return role != nullptr && role->is_string() && is_among(as_text(*role, "role"), roles);
}

bool is_question(const Json& turn) { return has_role(turn, {"user", "human"}); }
bool is_answer(const Json& turn) { return has_role(turn, {"assistant", "gpt", "bot", "model"}); }

Json content_of(const Json& turn) {
  const Json* content = field(turn, {"content", "value"});
  return content != nullptr ? *content : Json();
}

// An answer is words, a message or a list of messages.
std::optional<Json> turns_of(const Json& answer) {
  return field(answer, {"role", "from"}) != nullptr ? std::make_optional(Json::array({answer})) : as_turns(answer);
}

Json answer_as_turns(const Json& answer) {
  if (std::optional<Json> turns = turns_of(answer)) return std::move(*turns);
  return Json::array({Json{{"role", "assistant"}, {"content", as_content(answer)}}});
}

Json with_turns(Json record, Json prompt, const Json& more) {
  prompt.insert(prompt.end(), more.begin(), more.end());
  return with(without(std::move(record), kTurns), "messages", std::move(prompt));
}

// The conversation that the record has outside its two answers; empty if it has none, or only a question in words.
Json given_turns(const Json& record) {
  if (const Json* turns = filled_field(record, kTurns)) return as_list(*turns, "messages");
  const Json* prompt = filled_field(record, {"prompt"});
  return prompt != nullptr ? as_turns(*prompt).value_or(Json::array()) : Json::array();
}

Json with_response(Json record, const Json& answer) {
  if (!has_question(record)) malformed("it has answers, but no question; the key columns renames fields");
  return with(without(std::move(record), {"output", "text"}), "response", turns_of(answer).value_or(answer));
}

// The prompt, less what `turns` repeat of it. Only one of the two may have a system message.
Json unrepeated(Json prompt, const Json& turns) {
  if (!prompt.empty() && content_of(prompt[0]) == content_of(turns[0])) return Json::array();
  const auto asked = std::find_if(prompt.begin(), prompt.end(), is_question);
  const auto asked_again = std::find_if(turns.begin(), turns.end(), is_question);
  if (asked != prompt.end() && asked_again != turns.end() && content_of(*asked) == content_of(*asked_again)) {
    prompt.erase(asked_again == turns.begin() ? asked : prompt.begin(), prompt.end());
  }
  return prompt;
}

// TRL's and LLaMA-Factory's forms. `repeated` is the chosen answer, which some datasets also have in `messages`.
Json with_answer(Json record, const Json& answer, const Json& repeated) {
  Json prompt = given_turns(record);
  const Json turns = answer_as_turns(answer);
  if (is_question(turns[0]) || has_role(turns[0], {"system", "developer"})) {
    return with_turns(std::move(record), unrepeated(std::move(prompt), turns), turns);
  }
  if (filled_field(record, kTurns) == nullptr) {
    if (has_question(record) || !answer.is_string()) return with_response(std::move(record), answer);
    return with(std::move(record), "text", answer);  // the prompt is how the two texts start
  }
  if (!prompt.empty() && is_answer(prompt.back())) {
    if (content_of(prompt.back()) != content_of(answer_as_turns(repeated).back())) {
      throw BadRecord("ambiguous", "its messages end in an answer that is not the chosen one; keep one of the two");
    }
    prompt.erase(prompt.size() - 1);
  }
  return with_turns(std::move(record), std::move(prompt), turns);
}

// ms-swift's form: the rejected answer replaces all that follows the last question.
Json with_other_answer(Json record, const Json& answer) {
  if (filled_field(record, kTurns) == nullptr) return with_response(std::move(record), answer);
  Json prompt = given_turns(record);
  while (!prompt.empty() && !is_question(prompt.back())) prompt.erase(prompt.size() - 1);
  if (prompt.empty()) malformed("a rejected answer needs a message with the role user before it");
  const Json turns = answer_as_turns(answer);
  if (std::any_of(turns.begin(), turns.end(), is_question)) {
    malformed("the rejected answer holds a message of the user; give a whole conversation as rejected_messages");
  }
  return with_turns(std::move(record), std::move(prompt), turns);
}

Preference split_pair(const RawRecord& raw, const Json& record) {
  if (filled_field(record, {"prompt_input_ids", "prompt_ids"}) != nullptr &&
      filled_field(record, {"chosen_input_ids"}) != nullptr && filled_field(record, {"chosen_labels"}) == nullptr) {
    malformed(
        "chosen_input_ids and rejected_input_ids must each start with the prompt; join them, and remove its field");
  }
  const Json *chosen = filled_field(record, kChosen), *rejected = filled_field(record, kRejected);
  const Json shared = without(without(without(record, kChosen), kRejected), {"rejected_messages"});
  Json first = with_own_fields(shared, record, "chosen"), second = shared;
  const bool is_whole = filled_field(record, {"rejected_messages", "rejected_input_ids"}) != nullptr;
  if (is_whole || rejected != nullptr) second = without(std::move(second), kReasoning);  // the chosen answer's
  if (is_whole)
    second =
        without(std::move(second), {"tools", "functions", "images", "image", "labels", "loss_scale", "attention_mask"});
  second = with_own_fields(std::move(second), record, "rejected");

  if (chosen != nullptr) first = with_answer(std::move(first), *chosen, *chosen);
  if (!is_whole && chosen != nullptr) {
    second = with_answer(std::move(second), rejected != nullptr ? *rejected : *chosen, *chosen);
  } else if (!is_whole && rejected != nullptr) {
    if (!has_question(record) && filled_field(record, kTurns) == nullptr) {
      throw BadRecord("no chosen answer", "it has only a rejected one; the key columns renames fields");
    }
    second = with_other_answer(std::move(second), *rejected);
  }
  return {.sides = {with_fields(raw, std::move(first)), with_fields(raw, std::move(second))},
          .has_given_prompt = chosen != nullptr};
}

bool is_desirable(const Json& label) {
  const std::string word = label.is_string() ? as_text(label, "label") : json_text(label);
  if (is_among(word, {"true", "yes", "1", "1.0"})) return true;
  if (is_among(word, {"false", "no", "0", "0.0"})) return false;
  throw BadRecord("its label is neither true nor false",
                  str("it is ", word.substr(0, 40), "; write true, false, 1 or 0"));
}

const Json* label_of(const Json& record) { return filled_field(record, {"kto_tag", "label"}); }

[[noreturn]] void reject_unrated(const Json& record, bool takes_ratings) {
  constexpr const char* kSupervised = "; if the data is for supervised training, set rlhf_type: none";
  if (takes_ratings) throw BadRecord("no label", str("kto needs label or kto_tag, or a pair of answers", kSupervised));
  if (label_of(record) != nullptr) {
    throw BadRecord("no rejected answer", "it has one answer with a label, for which set rlhf_type: kto");
  }
  throw BadRecord("no rejected answer",
                  str("it needs rejected, rejected_response or rejected_messages, and not empty", kSupervised));
}

}  // namespace
}  // namespace records

Preference split_preference(const RawRecord& raw, bool takes_ratings) {
  const Json record = records::fields_of(raw);
  if (records::is_pair(record)) return records::split_pair(raw, record);
  const Json* label = takes_ratings ? records::label_of(record) : nullptr;
  if (label == nullptr) records::reject_unrated(record, takes_ratings);
  return {.sides = {with_fields(raw, records::without(record, {"kto_tag", "label"}))},
          .desirable = records::is_desirable(*label)};
}

}  // namespace longhaul::data

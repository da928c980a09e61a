#include "data/records/marks.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/utf8.hpp"
#include "data/readers/bytes.hpp"

namespace longhaul::data::records {
namespace {

constexpr double kMaxWeight = 1e30;  // well within a float

const Names kSwitches{"loss", "train", "training", "loss_mask", "step_loss_mask", "output_with_loss"};
const Names kWeights{"loss_scale", "weight", "loss_weight"};
const Names kRanges{"train_detail", "train_details", "training_detail", "training_details"};
const Names kReasoningRanges{"reasoning_train_detail", "reasoning_training_detail"};

template <class Value>
void set_once(std::optional<Value>& setting, Value value, std::string_view name) {
  if (setting && *setting != value) malformed("one turn has two values of ", name);
  setting = value;
}

void read_value(std::string_view name, const Json& given, bool of_answer, Mark& mark) {
  if (given.is_null()) return;
  if (is_among(name, kSwitches)) {
    if (!given.is_boolean() && given != 0 && given != 1) malformed(name, " on a message must be true or false");
    return set_once(mark.trained, given == true || given == 1, "loss");
  }
  const double weight = given.is_boolean() ? given.get<bool>() : given.is_number() ? given.get<double>() : -1;
  if (weight < 0 || weight > kMaxWeight) malformed(name, " on a message must be a number from 0 to ", kMaxWeight);
  const bool only_restates = !is_among(name, {"loss_scale"}) && weight == 1 && of_answer;
  if (!only_restates) set_once(mark.weight, static_cast<float>(weight), "loss_scale");
}

template <class Visit>
void for_each_mark_field(const Json& object, Visit visit) {
  if (!object.is_object()) return;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (key == "role" || key == "content" || is_blank(value)) continue;
    if (is_among(key, kSwitches) || is_among(key, kWeights)) visit(key, unquoted(value, key));
    if (value == false && is_among(key, {"label"})) visit("loss", value);
  }
}

bool says(const Json* value, Names words) {
  if (value == nullptr || value->is_structured()) return false;
  return is_among(value->is_string() ? as_text(*value, "") : value->dump(), words);
}

[[noreturn]] void leave_out_as_bad() {
  throw MaskedRecord("labelled as bad", "its label is false; to learn from such answers too, set rlhf_type: kto");
}

}  // namespace

Mark read_mark(const Json& object, bool of_answer) {
  Mark mark;
  for_each_mark_field(object, [&](std::string_view name, const Json& given) {
    const Json* content = given.is_array() ? field(object, {"content", "value"}) : nullptr;
    if (content == nullptr || !content->is_array()) read_value(name, given, of_answer, mark);
  });
  return mark;
}

std::vector<Mark> read_listed_marks(const Json& message, size_t parts, bool of_answer) {
  std::vector<Mark> marks(parts);
  for_each_mark_field(message, [&](std::string_view name, const Json& given) {
    if (!given.is_array()) return;
    if (given.size() != parts) malformed(name, " has ", given.size(), " values, but its content has ", parts, " parts");
    for (size_t at = 0; at < parts; ++at) read_value(name, given[at], of_answer, marks[at]);
  });
  return marks;
}

bool is_mark_field(std::string_view key) {
  return is_among(key, kSwitches) || is_among(key, kWeights) || is_among(key, kRanges) ||
         is_among(key, kReasoningRanges);
}

bool has_ranges(const Json& message) {
  return filled_field(message, kRanges) != nullptr || filled_field(message, kReasoningRanges) != nullptr;
}

Mark within(const Mark& own, const Mark& outer) {
  if (outer.masks()) return outer;
  return {own.trained ? own.trained : outer.trained, own.weight ? own.weight : outer.weight};
}

std::vector<MarkedPart> read_ranges(const Json& message, std::string_view text, bool of_reasoning) {
  const Json* given = field(message, of_reasoning ? kReasoningRanges : kRanges);
  if (given == nullptr || (given->is_string() && is_blank(*given))) return {};
  std::vector<size_t> starts;  // of the characters, and the end
  for (size_t at = 0; at < text.size(); at += character_at(text, at).size) starts.push_back(at);
  starts.push_back(text.size());

  std::vector<MarkedPart> parts;
  for (const Json& range : as_list(*given, "train_detail")) {
    const Json &first = required_field(range, {"begin_offset"}, "a train_detail"),
               &last = required_field(range, {"end_offset"}, "a train_detail");
    if (!first.is_number_integer() || !last.is_number_integer() || first < 0 || last < first ||
        first >= starts.size() || last > kMaxRecordBytes) {
      malformed("a train_detail must run from begin_offset through end_offset, within its text");
    }
    const size_t end = starts[std::min(last.get<size_t>() + 1, starts.size() - 1)];
    parts.push_back({of_reasoning, starts[first.get<size_t>()], end, read_mark(range, true)});
  }
  mark_the_rest(parts, of_reasoning, text.size(), {.trained = false});
  return parts;
}

void mark_the_rest(std::vector<MarkedPart>& parts, bool of_reasoning, size_t size, const Mark& mark) {
  std::ranges::sort(parts, {}, [](const MarkedPart& part) { return std::pair(part.begin, part.end); });
  std::vector<MarkedPart> rest;
  size_t covered = 0;
  for (const MarkedPart& part : parts) {
    if (part.of_reasoning != of_reasoning) continue;
    if (part.begin < covered) malformed("two marked parts of a message overlap");
    if (part.begin > covered) rest.push_back({of_reasoning, covered, part.begin, mark});
    covered = part.end;
  }
  if (covered < size) rest.push_back({of_reasoning, covered, size, mark});
  parts.insert(parts.end(), rest.begin(), rest.end());
}

void reject_marks(const Json& record, Names names, const std::string& fix) {
  for (const std::string_view name : names) {
    if (filled_field(record, {name}) != nullptr) throw BadRecord(str("the field ", name, " is not supported"), fix);
  }
}

void check_marks_of_record(const Json& record) {
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    const bool is_tag = is_among(key, {"kto_tag"});
    if (!is_tag && !is_among(key, kSwitches) && !is_among(key, {"weight", "loss_weight"})) continue;
    if (!says(&value, {"false", "0", "0.0"})) continue;
    if (is_tag) leave_out_as_bad();
    throw MaskedRecord(str("masked by its field ", key), str("if that is no mark, set columns: {", key, ": _}"));
  }
}

void reject_token_masks(const Json& record) {
  reject_marks(record, {"completion_mask", "assistant_masks", "loss_mask", "loss_weights"},
               "it goes with tokens; in a chat, set loss: false on a message or a part");
}

void check_marks_of_chat(const Json& record) {
  reject_token_masks(record);
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    if (!value.is_array() || (!is_among(key, kSwitches) && !is_among(key, {"label", "labels"}))) continue;
    if (std::find(value.begin(), value.end(), Json(false)) == value.end()) continue;
    throw BadRecord(str("the field ", key, " is not supported"), "set loss: false on a message or a part instead");
  }
  const Json* label = field(record, {"label"});
  if (says(label, {"false"})) leave_out_as_bad();
  if (says(label, {"0", "0.0"})) {
    throw BadRecord(
        "label: 0 may mark its answer as bad, or be a class",
        "set rlhf_type: kto to learn from such labels, columns: {label: kto_tag} to leave such records out, "
        "or columns: {label: _} to train them");
  }
}

void reject_segments(const Json& record) {
  const Json* segments = filled_field(record, {"segments"});
  if (segments == nullptr || !segments->is_array()) return;
  if (const Json* label = field(segments->front(), {"label"}); label != nullptr && label->is_boolean()) {
    reject_marks(record, {"segments"},
                 "write them as a message's parts, with train: false where needed, and set chat_template: raw");
  }
}

}  // namespace longhaul::data::records

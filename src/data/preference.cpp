#include "longhaul/data/preference.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/data/pair_samples.hpp"

#include "base/json.hpp"

namespace longhaul::data {
namespace {

// The size of the chat if it has no answer.
size_t last_answer(const Chat& chat) {
  const auto found = std::ranges::find_if(chat.losses.rbegin(), chat.losses.rend(), &MessageLoss::is_answer);
  return found == chat.losses.rend() ? chat.losses.size() : chat.losses.rend() - found - 1;
}

// The message at which the judged answer starts, which may be a call many messages before the end. That is where a
// prompt that the record marks ends, or where the sides first answer differently; failing both, the last answer.
size_t answer_begin(const Chat& chat, const Chat* other) {
  const size_t last = last_answer(chat);
  const size_t prompt_end =
      chat.losses.rend() - std::ranges::find_if(chat.losses.rbegin(), chat.losses.rend(), &MessageLoss::in_prompt);
  if (prompt_end > 0) return std::min(prompt_end, last);
  if (other == nullptr) return last;
  const Json &own = *chat.request.messages, &others = *other->request.messages;
  const size_t same = std::mismatch(own.begin(), own.end(), others.begin(), others.end()).first - own.begin();
  const size_t at = std::min({same, last, last_answer(*other)});
  const bool both_answer =
      at < own.size() && at < others.size() && chat.losses[at].is_answer() && other->losses[at].is_answer();
  return both_answer ? at : last;
}

// The record's own marks still win.
void train_from(Chat& chat, size_t begin) {
  for (size_t at = begin; at < chat.losses.size(); ++at) {
    MessageLoss& loss = chat.losses[at];
    if (!loss.is_answer() || loss.in_prompt) continue;
    loss.mark.trained = loss.mark.trained.value_or(true);
    for (MarkedPart& part : loss.parts) part.mark.trained = part.mark.trained.value_or(true);
  }
}

void make_prompt(Chat& chat, size_t end) {
  for (size_t at = 0; at < end; ++at) chat.losses[at].in_prompt = true;
}

EncodedRecord encode_chat_side(Chat chat, size_t begin, bool has_given_prompt, const RecordEncoder& encoder) {
  train_from(chat, begin);
  if (has_given_prompt) make_prompt(chat, begin);
  EncodedRecord encoded = encoder.encode(chat);
  if (encoded.samples.size() > 1 && !has_given_prompt) {
    make_prompt(chat, begin);
    encoded = encoder.encode(std::move(chat));
    encoded.remarks.push_back(
        {"its earlier answers are not trained", "the chat template has no one text that holds them all"});
  }
  if (encoded.samples.size() > 1) {
    throw BadRecord("its answer is not one text",
                    "the chat template rewrites its earlier messages once later ones follow");
  }
  return encoded;
}

bool trains_every_token(const Sample& sample) { return sample.targets() == sample.size() - 1; }

// Where nothing marks the prompt, it is what both sides start with.
void mask_common_start(Sample& one, Sample& other, RecordKind kind, const RecordEncoder& encoder) {
  const int64_t length = common_prefix(one, other);
  if (kind == RecordKind::text && length <= std::ssize(encoder.tokenizer().prefix_ids())) {
    throw BadRecord("no prompt",
                    "it has no question, and its texts do not start alike; the key columns renames fields");
  }
  for (Sample* side : {&one, &other}) std::fill_n(side->labels.begin(), length, kNoLabel);
}

// The samples of the sides, in order.
EncodedRecord encode_sides(const Preference& preference, const RecordEncoder& encoder) {
  std::vector<Record> records;
  records.reserve(preference.sides.size());
  for (const RawRecord& side : preference.sides) records.push_back(encoder.parse(side));
  if (records.front().index() != records.back().index()) {
    throw BadRecord("malformed", "its chosen and its rejected answer are of different forms");
  }
  EncodedRecord all;
  for (size_t at = 0; at < records.size(); ++at) {
    const Chat* chat = std::get_if<Chat>(&records[at]);
    const Chat* other = records.size() == 2 ? std::get_if<Chat>(&records[1 - at]) : nullptr;
    EncodedRecord side = chat != nullptr
                             ? encode_chat_side(*chat, answer_begin(*chat, other), preference.has_given_prompt, encoder)
                             : encoder.encode(records[at]);
    all.kind = side.kind;
    all.samples.push_back(std::move(side.samples.front()));
    all.stops.insert(all.stops.end(), side.stops.begin(), side.stops.end());
    for (Remark& remark : side.remarks) {
      if (std::ranges::count(all.remarks, remark.reason, &Remark::reason) == 0)
        all.remarks.push_back(std::move(remark));
    }
  }
  return all;
}

}  // namespace

EncodedRecord encode_preference(const RawRecord& raw, const RecordEncoder& encoder, bool rates) {
  const Preference preference = split_preference(raw, rates);
  EncodedRecord record = encode_sides(preference, encoder);
  std::vector<Sample> sides = std::exchange(record.samples, {});
  if (sides.size() == 2) {
    if (are_alike(sides[0], sides[1])) throw BadRecord("its two answers are the same", "neither can be preferred");
    if (record.kind != RecordKind::chat && std::ranges::all_of(sides, trains_every_token)) {
      mask_common_start(sides[0], sides[1], record.kind, encoder);
    }
  } else if (record.kind == RecordKind::text) {
    throw BadRecord("no prompt", "it is one plain text; give prompt and completion, or messages");
  }
  if (std::ranges::count(sides, 0, &Sample::targets) > 0)
    throw BadRecord("no target", "an answer has no token to score");
  if (!rates) {
    record.samples.push_back(make_pair_sample(std::move(sides[0]), sides[1]));
    return record;
  }
  record.samples.push_back(make_pair_sample(std::move(sides[0]), {}, preference.desirable));
  if (sides.size() == 2) record.samples.push_back(make_pair_sample(std::move(sides[1]), {}, false));
  return record;
}

}  // namespace longhaul::data

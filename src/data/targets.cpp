#include "data/targets.hpp"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

namespace longhaul::data {
namespace {

// Where the last answer starts, with any answers straight before it.
size_t last_round_begin(std::span<const MessageLoss> messages) {
  size_t begin = messages.size();
  while (begin > 0 && !messages[begin - 1].is_answer()) --begin;
  while (begin > 0 && messages[begin - 1].is_answer()) --begin;
  return begin;
}

float weight_of(const Mark& mark, const MessageLoss& message, bool by_default) {
  if (!by_default && !message.is_answer() && !mark.trained && mark.weight.value_or(0) > 0) {
    refuse("a ", message.role, " message has a weight or loss_scale, but only the assistant is trained; ",
           "remove the field, or add loss: true to the message");
  }
  return mark.trained.value_or(by_default) ? mark.weight.value_or(1) : 0;
}

}  // namespace

Targets::Targets(std::span<const MessageLoss> messages, std::string_view loss_scale)
    : messages_(messages),
      trains_all_(loss_scale.starts_with("all")),
      ignores_empty_think_(loss_scale.ends_with("ignore_empty_think")) {
  const size_t first = loss_scale.starts_with("last_round") ? last_round_begin(messages) : 0;
  of_message_.reserve(messages.size());
  for (size_t at = 0; at < messages.size(); ++at) {
    const MessageLoss& message = messages[at];
    const bool by_default = trains_all_ || (message.is_answer() && !message.in_prompt && at >= first);
    of_message_.push_back(weight_of(message.mark, message, by_default));
    wanted_.push_back(of_message_.back() > 0);
    for (const MarkedPart& part : message.parts) {
      excerpts_.push_back({static_cast<int32_t>(at), part.of_reasoning, part.begin, part.end});
      of_excerpt_.push_back(weight_of(part.mark, message, by_default));
      if (of_excerpt_.back() > 0) wanted_.back() = true;
    }
  }
}

std::vector<float> Targets::weights_of(const text::EncodedChat& chat) const {
  std::vector<float> weights(chat.ids.size(), trains_all_ && chat.is_whole ? 1 : 0);
  const auto fill = [&](const text::TokenSpan& span, float weight) {
    for (size_t at = span.begin; at < span.end; ++at) weights[at] = weight;
  };
  for (const text::TokenSpan& span : chat.other_texts) fill(span, chat.is_whole ? of_message_[span.owner] : 0);
  for (const text::TokenSpan& span : chat.given_answers) fill(span, 0);
  for (const text::TokenSpan& span : chat.answers) fill(span, of_message_[span.owner]);

  // A token that two parts share takes the lower weight.
  std::vector<text::TokenSpan> excerpts = chat.excerpts;
  std::ranges::sort(excerpts, std::greater(), [&](const text::TokenSpan& span) { return of_excerpt_[span.owner]; });
  for (const text::TokenSpan& span : excerpts) {
    const int32_t message = excerpts_[span.owner].message;
    const bool is_here = messages_[message].is_answer()
                             ? std::ranges::binary_search(chat.answers, message, {}, &text::TokenSpan::owner)
                             : chat.is_whole;
    if (is_here) fill(span, of_excerpt_[span.owner]);
  }
  for (const text::TokenSpan& span : chat.added_thoughts) {
    if (!trains_all_) fill(span, 0);
  }
  for (const text::TokenSpan& span : chat.empty_thoughts) {
    if (ignores_empty_think_ && !messages_[span.owner].mark.weight) fill(span, 0);
  }
  return weights;
}

Sample Targets::mark(text::EncodedChat chat) const {
  Sample sample{.weights = weights_of(chat)};
  sample.labels = chat.ids;
  sample.tokens = std::move(chat.ids);
  bool is_weighted = false;
  for (int64_t at = 0; at < sample.size(); ++at) {
    float& weight = sample.weights[at];
    if (at == 0) weight = 0;
    if (weight == 0) sample.labels[at] = kNoLabel;
    is_weighted = is_weighted || (weight != 0 && weight != 1);
  }
  if (!is_weighted) sample.weights = std::vector<float>();
  return sample;
}

void double_tool_calls(Sample& sample, const text::Tokenizer& tokenizer) {
  constexpr std::string_view kOpen = "<tool_call>", kClose = "</tool_call>";
  std::string text;  // of the targets, with a zero for each other token
  std::vector<size_t> ends;
  for (const int32_t label : sample.labels) {
    text += label == kNoLabel ? std::string(1, '\0') : tokenizer.decode({&label, 1});
    ends.push_back(text.size());
  }
  size_t token = 0;
  for (size_t open = text.find(kOpen); open != std::string::npos;) {
    const size_t close = text.find(kClose, open);
    if (close == std::string::npos) return;
    // A call that is never closed does not reach into a later answer.
    if (const size_t gap = std::string_view(text).substr(open, close - open).rfind('\0'); gap != std::string::npos) {
      open = text.find(kOpen, open + gap);
      continue;
    }
    if (sample.weights.empty()) {
      for (const int32_t label : sample.labels) sample.weights.push_back(label == kNoLabel ? 0 : 1);
    }
    while (token < ends.size() && ends[token] <= open) ++token;
    for (; token < ends.size() && (token == 0 || ends[token - 1] < close + kClose.size()); ++token) {
      sample.weights[token] *= 2;
    }
    open = text.find(kOpen, close);
  }
}

}  // namespace longhaul::data

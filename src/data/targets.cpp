#include "data/targets.hpp"

namespace longhaul::data {
namespace {

// Where the last answer starts, with any answers straight before it.
size_t last_round_begin(std::span<const MessageLoss> messages) {
  size_t begin = messages.size();
  while (begin > 0 && !messages[begin - 1].is_answer()) --begin;
  while (begin > 0 && messages[begin - 1].is_answer()) --begin;
  return begin;
}

std::vector<float> message_weights(std::span<const MessageLoss> messages, std::string_view base) {
  const size_t first = base == "last_round" ? last_round_begin(messages) : 0;
  std::vector<float> weights;
  weights.reserve(messages.size());
  for (const MessageLoss& message : messages) {
    const bool by_default = base == "all" || (message.is_answer() && !message.in_prompt && weights.size() >= first);
    if (!by_default && !message.is_answer() && !message.trained && message.weight.value_or(0) > 0) {
      refuse("a ", message.role, " message has a weight or loss_scale, but only the assistant is trained; ",
             "remove the field, or add loss: true to the message");
    }
    weights.push_back(message.trained.value_or(by_default) ? message.weight.value_or(1) : 0);
  }
  return weights;
}

}  // namespace

Sample mark_targets(const text::EncodedChat& chat, std::span<const MessageLoss> messages, std::string_view loss_scale) {
  const std::string_view base = loss_scale.substr(0, loss_scale.find('+'));
  const bool ignores_empty_think = loss_scale.ends_with("ignore_empty_think");
  const std::vector<float> of_message = message_weights(messages, base);
  const float of_template = base == "all" ? 1 : 0;

  Sample sample{chat.ids, chat.ids, std::vector<float>(chat.ids.size())};
  bool is_weighted = false;
  for (int64_t at = 0; at < sample.size(); ++at) {
    const int32_t message = chat.message_of[at] >= 0 ? chat.message_of[at] : chat.other_message_of[at];
    float weight = message >= 0 ? of_message[message] : of_template;
    if (at == 0 || (ignores_empty_think && chat.in_empty_think[at] && !messages[message].weight)) weight = 0;
    if (weight == 0) sample.labels[at] = kNoLabel;
    sample.weights[at] = weight;
    is_weighted = is_weighted || (weight != 0 && weight != 1);
  }
  if (!is_weighted) sample.weights = std::vector<float>();
  return sample;
}

}  // namespace longhaul::data

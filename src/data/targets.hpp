#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "longhaul/data/record.hpp"
#include "longhaul/text/chat_encoder.hpp"

namespace longhaul::data {

// What a chat trains, under the key `loss_scale` and the marks of its messages and their parts.
class Targets {
 public:
  Targets(std::span<const MessageLoss> messages, std::string_view loss_scale);

  // As ChatEncoder::encode takes them.
  const std::vector<bool>& wanted() const { return wanted_; }
  std::span<const text::Excerpt> excerpts() const { return excerpts_; }

  // A token of weight 0 is no target, and the sample has weights only if some target's is not 1.
  Sample mark(text::EncodedChat chat) const;

 private:
  std::vector<float> weights_of(const text::EncodedChat& chat) const;

  std::span<const MessageLoss> messages_;
  bool trains_all_, ignores_empty_think_;
  std::vector<float> of_message_, of_excerpt_;
  std::vector<bool> wanted_;
  std::vector<text::Excerpt> excerpts_;
};

// ms-swift's `loss_scale: hermes`: doubles the weight of the targets from each <tool_call> through its </tool_call>.
void double_tool_calls(Sample& sample, const text::Tokenizer& tokenizer);

}  // namespace longhaul::data

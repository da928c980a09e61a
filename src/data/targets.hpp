#pragma once

#include <span>
#include <string_view>

#include "longhaul/data/record.hpp"
#include "longhaul/text/chat_encoder.hpp"

namespace longhaul::data {

// The sample that a chat becomes under the key `loss_scale` and its messages' own settings. A token of weight 0 is no
// target, and the sample has weights only if some target's is not 1.
Sample mark_targets(const text::EncodedChat& chat, std::span<const MessageLoss> messages, std::string_view loss_scale);

}  // namespace longhaul::data

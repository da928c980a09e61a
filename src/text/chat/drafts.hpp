#pragma once

#include <functional>
#include <vector>

#include "text/chat/dialect.hpp"
#include "text/chat/style.hpp"
#include "text/chat/transcript.hpp"
#include "text/chat/turns.hpp"

namespace longhaul::text {

// The text of one sample.
struct Draft {
  const Turns& turns;
  std::vector<Answer> answers;  // one a message
  std::vector<bool> trains;     // for each, whether this sample trains it as an answer
  bool is_whole = false;
};

// Renders the whole conversation, and then its start up to each wanted answer that no longer text shows in full, closed
// and after all that the model would have been given. Throws LeftOut if that is not enough.
void for_each_draft(const Dialect& dialect, const Style& style, const Transcript& transcript,
                    const std::vector<bool>& wanted, const std::function<void(const Draft&)>& visit);

}  // namespace longhaul::text

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/dialect.hpp"
#include "text/chat/forms.hpp"
#include "text/chat/turns.hpp"

namespace longhaul::text {

// How a template takes and writes a conversation. It is learnt from trial renderings, never from the source.
struct Style {
  std::string obstacle;  // why nothing is known; such a template can still render

  Forms forms;
  TurnStyle turn;
  std::vector<std::string> answer_stops;  // those that end an answer without calls; the first closes an open turn
  std::string call_stop;                  // closes an open turn with calls
  bool closes_turns = false, matches_results_by_id = false;
  std::vector<int32_t> turn_tokens;  // that open or close a turn, or stand for a picture; sorted

  std::string thought_open, thought_close;  // what stands around a thought
  bool can_insert_thought = false;          // an answer with one is these three, and then the answer without it
  bool reads_lone_close = false;
};

Style learn_style(const Dialect& dialect, const ChatRequest::Part& variables);

// The size of an empty thought at the start of an answer, with the white space around it. Where the prompt opens the
// thought, the answer has only the closing tag.
size_t empty_thought_size(std::string_view answer, const Style& style);

}  // namespace longhaul::text

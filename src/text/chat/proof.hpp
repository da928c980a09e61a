#pragma once

#include <cstdint>
#include <vector>

#include "text/chat/transcript.hpp"
#include "text/chat/turns.hpp"

namespace longhaul::text {

// What became of one message, or of the tools, in a rendering.
struct Arrival {
  size_t end = 0;                   // of the last of its bytes in the text
  const Essential* lost = nullptr;  // the first part that is not all there, other than a thought
  const Essential* lost_thought = nullptr;

  const Essential* any_lost() const { return lost != nullptr ? lost : lost_thought; }
};

// Follows every byte of a conversation into the text, in one pass over the origins. White space may be missing, and
// the switches that templates take out of a prompt. An answer's bytes count only within its own turn, and its
// thought only before the rest.
class Proof {
 public:
  Proof(const Transcript& transcript, const Turns& turns);

  const Arrival& of(size_t message) const { return arrivals_[message]; }
  const Arrival& of_tools() const { return arrivals_.back(); }

 private:
  std::vector<Arrival> arrivals_;
};

[[noreturn]] void refuse_left_out(const Transcript& transcript, const Essential& lost);

}  // namespace longhaul::text

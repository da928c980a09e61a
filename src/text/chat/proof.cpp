#include "text/chat/proof.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "longhaul/base/text.hpp"

#include "text/jinja/unicode.hpp"

namespace longhaul::text {
namespace {

using jinja::Origin;
using Part = Essential::Part;

constexpr std::array<std::string_view, 3> kSwitches{"/think", "/no_think", "/system_override"};

bool is_dispensable(std::string_view text, bool in_answer) {
  while (!(text = jinja::trim_start(text)).empty()) {
    const auto* found = std::ranges::find_if(kSwitches, [&](std::string_view word) { return text.starts_with(word); });
    if (in_answer || found == kSwitches.end()) return false;
    text.remove_prefix(found->size());
  }
  return true;
}

std::string name_of(const Essential& lost, const Message& message) {
  if (lost.part == Part::thought) return "reasoning";
  if (lost.part == Part::call) return "a call";
  if (lost.part == Part::other) return "a message's own field for tools or calls";
  if (message.is_answer()) return message.has_calls ? "text beside a call" : "an answer's text";
  if (message.role == Role::system) return "a system message";
  return message.role == Role::tool ? "a tool's result" : "a user's text";
}

}  // namespace

Proof::Proof(const Transcript& transcript, const Turns& turns) : arrivals_(transcript.messages().size() + 1) {
  const std::vector<Essential>& essentials = transcript.essentials();
  const auto is_answer = [&](int32_t source) { return source >= 0 && transcript.messages()[source].is_answer(); };
  const auto arrival_of = [&](int32_t source) -> Arrival& { return source < 0 ? arrivals_.back() : arrivals_[source]; };
  const auto can_skip = [&](size_t begin, size_t end, int32_t source) {
    return end <= begin || is_dispensable(transcript.strings().substr(begin, end - begin), is_answer(source));
  };

  std::vector<size_t> reached(essentials.size());  // for each, the place before which all of it has arrived
  std::ranges::transform(essentials, reached.begin(), &Essential::begin);
  std::vector<bool> has_spoken(transcript.messages().size());
  for (const Turns::Piece& piece : turns.pieces()) {
    const Origin origin = piece.origin;
    if (origin.place == Origin::nobody || (is_answer(origin.source) && origin.turn != origin.source)) continue;
    const size_t begin = origin.place, end = begin + piece.end - piece.begin;
    size_t at = std::ranges::upper_bound(essentials, begin, {}, &Essential::end) - essentials.begin();
    for (; at < essentials.size() && essentials[at].begin < end; ++at) {
      const size_t reach = std::min(end, essentials[at].end);
      if (reach <= reached[at] || !can_skip(reached[at], begin, origin.source)) continue;
      if (is_answer(origin.source)) {
        if (essentials[at].part == Part::thought && has_spoken[origin.source]) continue;
        if (essentials[at].part != Part::thought) has_spoken[origin.source] = true;
      }
      reached[at] = reach;
      arrival_of(origin.source).end = piece.begin + reach - begin;
    }
  }
  for (size_t at = essentials.size(); at-- > 0;) {
    const Essential& essential = essentials[at];
    if (can_skip(reached[at], essential.end, essential.source)) continue;
    Arrival& arrival = arrival_of(essential.source);
    (essential.part == Part::thought ? arrival.lost_thought : arrival.lost) = &essential;
  }
}

void refuse_left_out(const Transcript& transcript, const Essential& lost) {
  constexpr const char* kFix = "; set chat_template to one that writes it, as the built-in chatml, llama3 and plain do";
  if (lost.source == Origin::tools) throw LeftOut("tools", str("a tool is not all in the text", kFix));
  throw LeftOut(name_of(lost, transcript.messages()[lost.source]),
                str("message ", lost.source + 1, " is not all in the text", kFix));
}

}  // namespace longhaul::text

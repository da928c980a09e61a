#include "text/chat_turns.hpp"

#include "longhaul/base/error.hpp"

#include "text/jinja/unicode.hpp"

namespace longhaul::text {
namespace {

using jinja::Origin;

[[noreturn]] void refuse_turn(int32_t message, std::string_view reason) {
  refuse("cannot tell which tokens of message ", message + 1, " to train: the chat template ", reason,
         "; change the conversation, or set `chat_template` to another template");
}

}  // namespace

Turns::Turns(const jinja::Value& output, size_t message_count) : text_(output.text()), turns_(message_count) {
  output.for_each_run([&](size_t begin, size_t end, Origin origin) {
    pieces_.push_back({{begin, end}, origin});
    if (origin.turn == Origin::nobody) return;
    const auto extend = [&](Range& range) { range = {std::min(range.begin, pieces_.size() - 1), pieces_.size()}; };
    extend(turns_[origin.turn].all);
    if (origin.source == origin.turn) extend(turns_[origin.turn].own);
  });
}

std::optional<ByteSpan> Turns::bytes_of(const Range& range) const {
  if (range.begin > range.end) return std::nullopt;
  return ByteSpan{pieces_[range.begin].begin, pieces_[range.end - 1].end};
}

std::optional<ByteSpan> Turns::whole(int32_t message) const { return bytes_of(turns_[message].all); }

std::optional<ByteSpan> Turns::own_text(int32_t message) const { return bytes_of(turns_[message].own); }

// Where `wanted` ends, the first time that the template writes it for the message in these pieces, from a byte on.
std::optional<size_t> Turns::end_of(std::string_view wanted, int32_t message, Range range, size_t from) const {
  for (size_t at = range.begin; at < range.end; ++at) {
    const Piece& piece = pieces_[at];
    if (piece.origin != Origin{.turn = message}) continue;
    const size_t found = jinja::find_text(text_.substr(0, piece.end), wanted, std::max(from, piece.begin));
    if (found != std::string_view::npos) return found + wanted.size();
  }
  return std::nullopt;
}

size_t Turns::answer_end(int32_t message, std::string_view end_of_turn, size_t begin) const {
  const Turn& turn = turns_[message];
  if (!end_of_turn.empty()) {
    const Range after_own_text = {std::max(turn.all.begin, turn.own.end), turn.all.end};
    if (const auto end = end_of(end_of_turn, message, after_own_text, begin)) return *end;
    // Some templates close only the last turn, after their loop.
    if (turn.all.end < pieces_.size() && pieces_[turn.all.end].origin == Origin{}) {
      const std::string_view next = jinja::trim_start(text_of(pieces_[turn.all.end]));
      if (next.starts_with(end_of_turn)) return pieces_[turn.all.end].end - next.size() + end_of_turn.size();
    }
  }
  // The turn closes in another way, or not at all: only the template's trailing white space is a separator.
  const Piece& last = pieces_[turn.all.end - 1];
  if (last.origin.source != Origin::nobody) return last.end;
  return std::max(begin, last.begin + jinja::trim_end(text_of(last)).size());
}

ByteSpan Turns::answer(int32_t message, const TurnStyle& style) const {
  const Turn& turn = turns_[message];
  if (!whole(message)) refuse_turn(message, "gives it no turn of its own");
  std::optional<size_t> begin = whole(message)->begin;
  if (!style.header.empty()) {
    begin = end_of(style.header, message, {turn.all.begin, std::min(turn.own.begin, turn.all.end)}, 0);
  }
  if (!begin) refuse_turn(message, "does not start it with the assistant's usual header");
  const ByteSpan span{*begin, answer_end(message, style.end_of_turn, *begin)};
  for (size_t at = turn.all.begin; at < turn.all.end && pieces_[at].begin < span.end; ++at) {
    const Origin origin = pieces_[at].origin;
    const bool is_own = origin.turn == message && (origin.source == message || origin.source == Origin::nobody);
    if (pieces_[at].end > span.begin && !is_own) refuse_turn(message, "mixes it with other messages or the tools");
  }
  return span;
}

}  // namespace longhaul::text

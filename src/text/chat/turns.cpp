#include "text/chat/turns.hpp"

#include <algorithm>
#include <utility>

#include "text/jinja/unicode.hpp"

namespace longhaul::text {

using jinja::Origin;

Turns::Turns(const jinja::Value& output, std::span<const Message> messages)
    : output_(output), messages_(messages), turns_(messages.size()) {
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

// Where `wanted` ends, the first time that the template writes it for the message in these pieces, from a byte on.
std::optional<size_t> Turns::end_of(std::string_view wanted, size_t message, Range range, size_t from) const {
  for (size_t at = range.begin; at < range.end; ++at) {
    const Piece& piece = pieces_[at];
    if (piece.origin != Origin{.turn = static_cast<int32_t>(message)}) continue;
    const size_t found = jinja::find_text(text().substr(0, piece.end), wanted, std::max(from, piece.begin));
    if (found != std::string_view::npos) return found + wanted.size();
  }
  return std::nullopt;
}

std::optional<size_t> Turns::header_end(size_t message, const TurnStyle& style) const {
  const Turn& turn = turns_[message];
  const Role before = message == 0 ? Role::other : messages_[message - 1].role;
  std::string_view first = style.header, second = first;
  if (before == Role::tool && style.header_after_result) second = *style.header_after_result;
  if (before == Role::assistant) second = "";  // some templates let one turn run on
  if (second.size() > first.size()) std::swap(first, second);
  for (const std::string_view header : {first, second}) {
    if (header.empty()) return pieces_[turn.all.begin].begin;
    if (const auto end = end_of(header, message, {turn.all.begin, std::min(turn.own.begin, turn.all.end)}, 0))
      return end;
  }
  return std::nullopt;
}

std::optional<Turns::Ending> Turns::first_stop(size_t message, const TurnStyle& style, Range range, size_t from) const {
  std::optional<Ending> first;
  for (const std::string& stop : style.stops) {
    const std::optional<size_t> end = end_of(stop, message, range, from);
    if (end && (!first || *end < first->end)) first = {*end, stop};
  }
  return first;
}

Turns::Ending Turns::ending(size_t message, const TurnStyle& style, size_t from) const {
  const Turn& turn = turns_[message];
  if (const auto found = first_stop(message, style, {std::max(turn.all.begin, turn.own.end), turn.all.end}, from)) {
    return *found;
  }
  // Some templates close the last turn after their loop, and others a turn with the next one's first token.
  for (size_t at = turn.all.end; at < pieces_.size() && pieces_[at].origin.source == Origin::nobody; ++at) {
    const std::string_view next = jinja::trim_start(text_of(pieces_[at]));
    for (const std::string& stop : style.stops) {
      if (next.starts_with(stop)) return {pieces_[at].end - next.size() + stop.size(), stop};
    }
    if (!next.empty()) break;
  }
  const Piece& last = pieces_[turn.all.end - 1];
  if (last.origin.source != Origin::nobody) return {last.end};
  return {std::max(from, last.begin + jinja::trim_end(text_of(last)).size())};
}

bool Turns::has_content_after(size_t message, size_t from) const {
  const jinja::Value& content = messages_[message].content;
  const Range& own = turns_[message].own;
  for (size_t at = own.begin; at < own.end; ++at) {
    const Piece& piece = pieces_[at];
    const bool is_content = std::cmp_greater_equal(piece.origin.place, content.begin) &&
                            std::cmp_less(piece.origin.place, content.begin + content.size);
    if (piece.begin >= from && is_content) return true;
  }
  return false;
}

Answer Turns::answer(size_t message, const TurnStyle& style) const {
  const Turn& turn = turns_[message];
  if (!whole(message)) return {.doubt = "gives it no turn of its own"};
  const std::optional<size_t> begin = header_end(message, style);
  if (!begin) return {.doubt = "does not start it with the assistant's usual header"};

  std::optional<Ending> of_calls;
  if (style.holds_results && messages_[message].has_calls) {
    of_calls = first_stop(message, style, {turn.own.begin, turn.all.end}, *begin);
  }
  const Ending end = of_calls ? *of_calls : ending(message, style, *begin);

  for (size_t at = turn.all.begin; at < turn.all.end && pieces_[at].begin < end.end; ++at) {
    const Origin origin = pieces_[at].origin;
    const bool is_own =
        std::cmp_equal(origin.turn, message) && (origin.source == origin.turn || origin.source == Origin::nobody);
    if (pieces_[at].end > *begin && !is_own) return {.doubt = "mixes it with other messages or the tools"};
  }
  return {.span = {*begin, end.end}, .goes_on = of_calls && has_content_after(message, end.end), .stop = end.stop};
}

}  // namespace longhaul::text

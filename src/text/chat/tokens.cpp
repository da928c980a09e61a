#include "text/chat/tokens.hpp"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "longhaul/base/error.hpp"

namespace longhaul::text {
namespace {

using jinja::Origin;

ByteSpan trimmed_span(const Turns& turns, const Encoding& encoding, size_t at) {
  const std::string_view token = token_text(turns.text(), encoding, at);
  const size_t begin = token.data() - turns.text().data();
  return {begin, begin + token.size()};
}

// Where the conversation's own text spells a turn's token, or a part of one.
std::vector<size_t> spelled_turn_tokens(const Style& style, const Turns& turns, const Encoding& encoding) {
  std::vector<size_t> offsets;
  if (style.turn_tokens.empty()) return offsets;
  const int32_t least = style.turn_tokens.front(), most = style.turn_tokens.back();
  for (size_t at = 0; at < encoding.ids.size(); ++at) {
    const int32_t id = encoding.ids[at];
    if (id < least || id > most || !std::ranges::binary_search(style.turn_tokens, id)) continue;
    const ByteSpan token = trimmed_span(turns, encoding, at);
    auto piece = std::ranges::upper_bound(turns.pieces(), token.begin, {}, &Turns::Piece::end);
    while (piece != turns.pieces().end() && piece->begin < token.end && piece->origin.source == Origin::nobody) ++piece;
    if (piece != turns.pieces().end() && piece->begin < token.end) offsets.push_back(token.begin);
  }
  return offsets;
}

class SpanFinder {
 public:
  SpanFinder(const Tokenizer& tokenizer, const Turns& turns, const Encoding& encoding)
      : tokenizer_(tokenizer), turns_(turns), encoding_(encoding) {}

  // A token that straddles an edge holds some of the span, unless it is a marker that swallowed white space.
  TokenSpan touching(const ByteSpan& span, size_t owner) const { return find(span, owner, false); }
  // Here no token counts for white space alone: the space before a word belongs to the word.
  TokenSpan holding(const ByteSpan& span, size_t owner) const { return find(span, owner, true); }

  TokenSpan inside(const ByteSpan& span, size_t owner) const {
    TokenSpan found = touching(span, owner);
    if (found.begin < found.end && encoding_.ends[found.end - 1] > span.end) --found.end;
    return found;
  }

 private:
  TokenSpan find(const ByteSpan& span, size_t owner, bool ignores_space) const {
    TokenSpan found{.owner = static_cast<int32_t>(owner)};
    if (span.begin >= span.end) return found;
    found.begin = std::ranges::upper_bound(encoding_.ends, span.begin) - encoding_.ends.begin();
    found.end = std::ranges::lower_bound(encoding_.begins, span.end) - encoding_.begins.begin();
    const auto is_outside = [&](size_t at) {
      if (encoding_.begins[at] >= span.begin && encoding_.ends[at] <= span.end) return false;
      if (!ignores_space && !tokenizer_.is_special(encoding_.ids[at])) return false;
      const ByteSpan token = trimmed_span(turns_, encoding_, at);
      return token.begin >= span.end || token.end <= span.begin;
    };
    if (found.begin < found.end && is_outside(found.begin)) ++found.begin;
    if (found.begin < found.end && is_outside(found.end - 1)) --found.end;
    return found;
  }

  const Tokenizer& tokenizer_;
  const Turns& turns_;
  const Encoding& encoding_;
};

// For each excerpt, the bytes of the text from the first to the last of it. Excerpts do not overlap.
std::vector<ByteSpan> locate(const Transcript& transcript, const Turns& turns, std::span<const Excerpt> excerpts) {
  if (excerpts.empty()) return {};
  const auto begin_of = [&](size_t index) { return transcript.place_of(excerpts[index]); };
  const auto end_of = [&](size_t index) { return begin_of(index) + excerpts[index].end - excerpts[index].begin; };
  std::vector<size_t> order(excerpts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, end_of);
  std::vector<ByteSpan> spans(excerpts.size(), {.begin = std::string_view::npos});
  for (const Turns::Piece& piece : turns.pieces()) {
    const Origin origin = piece.origin;
    if (origin.place == Origin::nobody || origin.source == Origin::tools) continue;
    if (transcript.messages()[origin.source].is_answer() && origin.turn != origin.source) continue;
    const size_t begin = origin.place, end = begin + piece.end - piece.begin;
    for (auto at = std::ranges::upper_bound(order, begin, {}, end_of); at != order.end() && begin_of(*at) < end; ++at) {
      spans[*at] = {std::min(spans[*at].begin, piece.begin + std::max(begin, begin_of(*at)) - begin),
                    piece.begin + std::min(end, end_of(*at)) - begin};
    }
  }
  return spans;
}

}  // namespace

Encoding tokenize(const Tokenizer& tokenizer, const Style& style, const Turns& turns) {
  Encoding encoding = tokenizer.encode(turns.text());
  std::vector<size_t> spelled = spelled_turn_tokens(style, turns, encoding);
  if (spelled.empty()) return encoding;
  encoding = tokenizer.encode(turns.text(), std::move(spelled));
  if (!spelled_turn_tokens(style, turns, encoding).empty()) {
    refuse("a message spells a token that opens or closes a turn, and the tokenizer cannot write it as text");
  }
  return encoding;
}

EncodedChat encode_draft(const Tokenizer& tokenizer, const Style& style, const Transcript& transcript,
                         const Draft& draft, std::span<const Excerpt> excerpts) {
  const Turns& turns = draft.turns;
  Encoding encoding = tokenize(tokenizer, style, turns);
  const SpanFinder finder(tokenizer, turns, encoding);
  EncodedChat chat{.is_whole = draft.is_whole};

  for (size_t at = 0; at < draft.answers.size(); ++at) {
    const Message& message = transcript.messages()[at];
    if (!message.is_answer()) continue;
    const Answer& answer = draft.answers[at];
    const ByteSpan span = answer.doubt.empty() ? answer.span : turns.own_text(at).value_or(ByteSpan());
    (draft.trains[at] ? chat.answers : chat.given_answers).push_back(finder.touching(span, at));
    if (!draft.trains[at]) continue;
    chat.stops.push_back(tokenizer.id_of(answer.stop).value());
    if (const size_t size = empty_thought_size(turns.text_of(span), style); size > 0) {
      const size_t own = turns.own_text(at).value_or(ByteSpan{span.end}).begin;
      const size_t added = message.has_thought() ? 0 : empty_thought_size(turns.text_of({span.begin, own}), style);
      if (added > 0) chat.added_thoughts.push_back(finder.inside({span.begin, span.begin + added}, at));
      chat.empty_thoughts.push_back(finder.inside({span.begin, span.begin + size}, at));
    }
  }
  for (const Turns::Piece& piece : turns.pieces()) {
    const int32_t source = piece.origin.source;
    if (source >= 0 && !transcript.messages()[source].is_answer())
      chat.other_texts.push_back(finder.touching(piece, source));
  }
  for (const ByteSpan& span : locate(transcript, turns, excerpts)) {
    chat.excerpts.push_back(finder.holding(span, chat.excerpts.size()));
  }
  chat.ids = std::move(encoding.ids);
  return chat;
}

}  // namespace longhaul::text

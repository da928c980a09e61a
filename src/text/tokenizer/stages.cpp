#include "text/tokenizer/stages.hpp"

#include <utf8proc.h>

namespace longhaul::text::bpe {
namespace {

bool stay_together(Delimiters delimiters, bool left_matches, bool right_matches) {
  switch (delimiters) {
    case Delimiters::merged_with_previous:
      return !left_matches && right_matches;
    case Delimiters::merged_with_next:
      return left_matches && !right_matches;
    case Delimiters::contiguous:
      return left_matches == right_matches;
    default:
      return false;
  }
}

}  // namespace

Stage lowercase(Stage next) {
  return [next = std::move(next)](const Piece& piece, Encoding& out) {
    constexpr char32_t dotted_capital_i = 0x130;  // the only letter whose lower case is two characters
    Rewriter rewriter(piece);
    for (size_t at = 0; at < piece.text.size();) {
      const auto [code, size] = character_at(piece.text, at);
      if (const char32_t lower = utf8proc_tolower(static_cast<int32_t>(code)); lower != code) {
        rewriter.replace(at, at + size, code == dotted_capital_i ? "i\u0307" : to_utf8(lower));
      }
      at += size;
    }
    next(rewriter.finish(), out);
  };
}

Stage strip(bool left, bool right, Stage next) {
  return [left, right, next = std::move(next)](const Piece& piece, Encoding& out) {
    const size_t begin = left ? skip_spaces(piece.text, 0) : 0;
    const size_t end = right ? skip_spaces_back(piece.text, piece.text.size(), begin) : piece.text.size();
    hand_on(next, piece.slice(begin, end), out);
  };
}

Stage prepend(std::string prefix, PrependWhen when, Stage next) {
  return [prefix = std::move(prefix), when, next = std::move(next)](const Piece& piece, Encoding& out) {
    const bool in_place = when != PrependWhen::missing_at_start || piece.origin(0, 1).begin == 0;
    Rewriter rewriter(piece);
    if (when == PrependWhen::always || (in_place && !piece.text.starts_with(prefix))) rewriter.replace(0, 0, prefix);
    next(rewriter.finish(), out);
  };
}

Stage replace(Pattern pattern, std::string content, Stage next) {
  return [pattern = std::move(pattern), content = std::move(content), next = std::move(next)](const Piece& piece,
                                                                                              Encoding& out) {
    Rewriter rewriter(piece);
    pattern.for_each_match(piece.text, [&](Span match) { rewriter.replace(match.begin, match.end, content); });
    hand_on(next, rewriter.finish(), out);
  };
}

Stage split(Pattern pattern, Delimiters delimiters, bool invert, Stage next) {
  return [pattern = std::move(pattern), delimiters, invert, next = std::move(next)](const Piece& piece, Encoding& out) {
    size_t begin = 0, end = 0;  // the part that is not yet handed on
    bool last_matches = false;
    const auto flush = [&] {
      if (delimiters != Delimiters::removed || !last_matches) hand_on(next, piece.slice(begin, end), out);
      begin = end;
    };
    const auto advance = [&](size_t to, bool matches) {
      if (!stay_together(delimiters, last_matches, matches)) flush();
      end = to;
      last_matches = matches;
    };
    pattern.for_each_match(piece.text, [&](Span match) {
      if (match.begin > end) advance(match.begin, invert);
      advance(match.end, !invert);
    });
    if (end < piece.text.size()) advance(piece.text.size(), invert);
    flush();
  };
}

}  // namespace longhaul::text::bpe

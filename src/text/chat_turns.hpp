#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace longhaul::text {

struct ByteSpan {
  size_t begin = 0, end = 0;
};

// The template's own text around an assistant's answer. Either part may be empty.
struct TurnStyle {
  std::string header, end_of_turn;
};

// A rendered conversation, divided by where its text came from. Headers and end-of-turn tokens are looked for only in
// what the template itself wrote, so no message can imitate them.
class Turns {
 public:
  struct Piece : ByteSpan {
    jinja::Origin origin;
  };

  Turns(const jinja::Value& output, size_t message_count);

  std::string_view text() const { return text_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

  // All that the template wrote for a message, and the part from the first to the last of the message's own text.
  std::optional<ByteSpan> whole(int32_t message) const;
  std::optional<ByteSpan> own_text(int32_t message) const;

  // From the end of the header through the end-of-turn token. Refuses if that is in doubt.
  ByteSpan answer(int32_t message, const TurnStyle& style) const;

 private:
  // Ranges of pieces; an empty one has begin > end.
  struct Range {
    size_t begin = std::string::npos, end = 0;
  };
  struct Turn {
    Range all, own;
  };

  std::string_view text_of(const Piece& piece) const { return text_.substr(piece.begin, piece.end - piece.begin); }
  std::optional<ByteSpan> bytes_of(const Range& range) const;
  std::optional<size_t> end_of(std::string_view wanted, int32_t message, Range range, size_t from) const;
  size_t answer_end(int32_t message, std::string_view end_of_turn, size_t begin) const;

  std::string_view text_;
  std::vector<Piece> pieces_;
  std::vector<Turn> turns_;
};

}  // namespace longhaul::text

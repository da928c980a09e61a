#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/transcript.hpp"
#include "text/jinja/value.hpp"

namespace longhaul::text {

struct ByteSpan {
  size_t begin = 0, end = 0;
};

// The template's own text around an assistant's answer.
struct TurnStyle {
  std::string header;  // may be empty
  std::optional<std::string> header_after_result;
  std::vector<std::string> stops;  // every token at which the model may end an answer
  bool holds_results = false;      // the results of calls stand inside the turn that made them
};

// What the model writes for an assistant's message.
struct Answer {
  ByteSpan span;           // from the end of the header through the stop token
  bool goes_on = false;    // after the results that the turn holds
  std::string_view stop;   // empty if the turn is left open
  std::string_view doubt;  // what the template does, if the span cannot be told
};

// A rendered conversation, divided by where its text came from. Headers and stop tokens are looked for only in what
// the template itself wrote, so no message can imitate them.
class Turns {
 public:
  struct Piece : ByteSpan {
    jinja::Origin origin;
  };

  Turns(const jinja::Value& output, std::span<const Message> messages);

  const jinja::Value& output() const { return output_; }
  std::string_view text() const { return output_.text(); }
  std::string_view text_of(const ByteSpan& span) const { return text().substr(span.begin, span.end - span.begin); }
  const std::vector<Piece>& pieces() const { return pieces_; }

  // All that the template wrote for a message, and the part from the first to the last of the message's own text.
  std::optional<ByteSpan> whole(size_t message) const { return bytes_of(turns_[message].all); }
  std::optional<ByteSpan> own_text(size_t message) const { return bytes_of(turns_[message].own); }

  Answer answer(size_t message, const TurnStyle& style) const;

 private:
  // Ranges of pieces; an empty one has begin > end.
  struct Range {
    size_t begin = std::string::npos, end = 0;
  };
  struct Turn {
    Range all, own;
  };
  struct Ending {
    size_t end = 0;
    std::string_view stop;
  };

  std::optional<ByteSpan> bytes_of(const Range& range) const;
  std::optional<size_t> end_of(std::string_view wanted, size_t message, Range range, size_t from) const;
  std::optional<size_t> header_end(size_t message, const TurnStyle& style) const;
  std::optional<Ending> first_stop(size_t message, const TurnStyle& style, Range range, size_t from) const;
  Ending ending(size_t message, const TurnStyle& style, size_t from) const;
  bool has_content_after(size_t message, size_t from) const;

  jinja::Value output_;
  std::span<const Message> messages_;
  std::vector<Piece> pieces_;
  std::vector<Turn> turns_;
};

}  // namespace longhaul::text

#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/text/tokenizer.hpp"

namespace longhaul::text::bpe {

// Bytes [begin, end).
struct Span {
  uint32_t begin = 0, end = 0;
};

// Valid UTF-8 on its way to becoming tokens, and where in the input each of its bytes came from.
struct Piece {
  std::string_view text;
  const Span* origins = nullptr;  // one a byte; null while the text is the input's own, from `offset` on
  size_t offset = 0;

  Span origin(size_t begin, size_t end) const {
    if (origins != nullptr) return {origins[begin].begin, origins[end - 1].end};
    return {static_cast<uint32_t>(offset + begin), static_cast<uint32_t>(offset + end)};
  }

  Piece slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), origins != nullptr ? origins + begin : nullptr, offset + begin};
  }
};

// A step of tokenizing. It emits tokens, or hands pieces to the next stage in order. No piece is empty.
using Stage = std::function<void(const Piece&, Encoding&)>;

inline void hand_on(const Stage& next, const Piece& piece, Encoding& out) {
  if (!piece.text.empty()) next(piece, out);
}

inline void emit(int32_t id, Span origin, Encoding& out) {
  const bool first = out.ids.empty();
  out.begins.push_back(std::max<size_t>(origin.begin, first ? 0 : out.begins.back()));
  out.ends.push_back(std::max<size_t>(origin.end, first ? 0 : out.ends.back()));
  out.ids.push_back(id);
}

// Edits a piece from left to right. A piece that needs no edit is never copied.
class Rewriter {
 public:
  explicit Rewriter(const Piece& source) : source_(source) {}

  // Ranges may overlap. Text put in an empty range is credited to the byte that follows.
  void replace(size_t begin, size_t end, std::string_view text);

  // Valid while the rewriter lives.
  Piece finish();

 private:
  void copy_until(size_t end);

  Piece source_;
  size_t done_ = 0;
  bool edited_ = false;
  std::string text_;
  std::vector<Span> origins_;
};

}  // namespace longhaul::text::bpe

#include "text/tokenizer/piece.hpp"

namespace longhaul::text::bpe {

void Rewriter::replace(size_t begin, size_t end, std::string_view text) {
  edited_ = true;
  copy_until(begin);
  done_ = std::max(done_, end);
  const size_t first = std::min(begin, source_.text.size() - 1);
  text_ += text;
  origins_.resize(text_.size(), source_.origin(first, std::max(end, first + 1)));
}

Piece Rewriter::finish() {
  if (!edited_) return source_;
  copy_until(source_.text.size());
  return {text_, origins_.data()};
}

void Rewriter::copy_until(size_t end) {
  if (end <= done_) return;
  text_ += source_.text.substr(done_, end - done_);
  for (; done_ < end; ++done_) origins_.push_back(source_.origin(done_, done_ + 1));
}

}  // namespace longhaul::text::bpe

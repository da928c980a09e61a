#include "data/readers/bytes.hpp"

#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::data {

void check_record_size(size_t bytes, const std::string& file, int64_t line) {
  if (bytes <= kMaxRecordBytes) return;
  refuse(file, ':', line, ": the record is larger than the limit of ", format_bytes(kMaxRecordBytes), "; split it");
}

Bytes::Bytes(std::unique_ptr<ByteSource> source, std::string name)
    : source_(std::move(source)), name_(std::move(name)) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (ahead().starts_with(kByteOrderMark)) at_ += kByteOrderMark.size();
}

void Bytes::refill() {
  buffer_offset_ += std::ssize(buffer_);
  source_->read(buffer_);
  at_ = 0;
}

void Bytes::advance_to(ReadPosition to) {
  if (to.offset <= position().offset) return;
  const auto buffer_end = [&] { return buffer_offset_ + std::ssize(buffer_); };
  if (to.offset > buffer_end() && source_->seek(to.offset - 1)) {  // a byte early, to see that the file goes that far
    buffer_offset_ = to.offset - 1;
    buffer_.clear();
  }
  while (to.offset > buffer_end()) {
    refill();
    if (buffer_.empty()) refuse(name_, " ends before line ", to.line, ", where the reading was to go on");
  }
  at_ = to.offset - buffer_offset_;
  line_ = to.line;
}

void Bytes::take_line_end() {
  if (peek() == '\r') take();
  if (peek() == '\n') take();
}

int Bytes::skip_blanks() {
  while (peek() != kEnd && kBlanks.find(buffer_[at_]) != std::string_view::npos) take();
  return peek();
}

}  // namespace longhaul::data

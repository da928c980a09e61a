#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "longhaul/data/record_reader.hpp"

#include "data/readers/byte_source.hpp"

namespace longhaul::data {

// Room for six million token ids with their labels and attention mask.
constexpr size_t kMaxRecordBytes = size_t{128} << 20U;
constexpr int kMaxNesting = 200;  // of a record: copying and printing JSON recurse
constexpr std::string_view kBlanks = " \t\r\n";

inline bool is_line_end(int byte) { return byte == '\n' || byte == '\r'; }

// Refuses a record that has grown past the limit.
void check_record_size(size_t bytes, const std::string& file, int64_t line);

// A file's text, with the number of the line that it is on. A line ends with LF, CRLF or CR.
class Bytes {
 public:
  static constexpr int kEnd = -1;

  Bytes(std::unique_ptr<ByteSource> source, std::string name);

  const std::string& name() const { return name_; }
  int64_t line() const { return line_; }
  ReadPosition position() const { return {buffer_offset_ + static_cast<int64_t>(at_), line_}; }

  // Goes on from a position() of an earlier reading, unless that lies behind.
  void advance_to(ReadPosition to);

  // Some of the bytes to come; none only at the end.
  std::string_view ahead() {
    if (at_ == buffer_.size()) refill();
    return std::string_view(buffer_).substr(at_);
  }

  int peek() { return ahead().empty() ? kEnd : static_cast<unsigned char>(buffer_[at_]); }

  // The byte that peek() has just shown.
  char take() {
    const char byte = buffer_[at_++];
    if (byte == '\n' || (byte == '\r' && peek() != '\n')) ++line_;
    return byte;
  }

  void take_line_end();  // if one is next
  int skip_blanks();     // returns the first byte that is not blank, which stays unread

  // Appends to `text` up to the end of the line or a byte at which `stops` holds, and returns that byte unread.
  // `text` belongs to the record that starts on `record_line`.
  template <class Stops>
  int copy_until(std::string& text, int64_t record_line, Stops stops) {
    for (std::string_view some = ahead(); !some.empty(); some = ahead()) {
      const size_t count =
          std::find_if(some.begin(), some.end(), [&](char byte) { return is_line_end(byte) || stops(byte); }) -
          some.begin();
      check_record_size(text.size() + count, name_, record_line);
      text.append(some.substr(0, count));
      at_ += count;
      if (count < some.size()) break;
    }
    return peek();
  }

  void copy_line(std::string& text, int64_t record_line) {
    copy_until(text, record_line, [](char) { return false; });
  }

 private:
  void refill();

  std::unique_ptr<ByteSource> source_;
  std::string name_, buffer_;
  size_t at_ = 0;
  int64_t buffer_offset_ = 0, line_ = 1;
};

}  // namespace longhaul::data

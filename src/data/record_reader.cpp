#include "longhaul/data/record_reader.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string_view>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::data {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kBlanks = " \t\r\n";
constexpr size_t kBufferBytes = size_t{1} << 20U;
constexpr size_t kMaxRecordBytes = size_t{1} << 30U;

bool is_line_end(int byte) { return byte == '\n' || byte == '\r'; }

// A file's bytes, with the number of the line that they are on. A line ends with LF, CRLF or CR.
class Bytes {
 public:
  static constexpr int kEnd = -1;

  explicit Bytes(const std::filesystem::path& file) : name_(file.string()), in_(file, std::ios::binary) {
    if (!in_) refuse("dataset: cannot read ", name_, ": ", std::strerror(errno));
    if (ahead().starts_with(kByteOrderMark)) at_ += kByteOrderMark.size();
  }

  const std::string& name() const { return name_; }
  int64_t line() const { return line_; }

  // Some of the bytes to come; none only at the end.
  std::string_view ahead() {
    if (at_ == buffer_.size()) {
      buffer_.resize(kBufferBytes);
      in_.read(buffer_.data(), kBufferBytes);
      if (in_.bad()) fail("cannot read ", name_, ": ", std::strerror(errno));
      buffer_.resize(in_.gcount());
      at_ = 0;
    }
    return std::string_view(buffer_).substr(at_);
  }

  int peek() { return ahead().empty() ? kEnd : static_cast<unsigned char>(buffer_[at_]); }

  // The byte that peek() has just shown.
  char take() {
    const char byte = buffer_[at_++];
    if (byte == '\n' || (byte == '\r' && peek() != '\n')) ++line_;
    return byte;
  }

  // The first byte that is not blank, which stays unread.
  int skip_blanks() {
    while (peek() != kEnd && kBlanks.find(buffer_[at_]) != std::string_view::npos) take();
    return peek();
  }

  // Appends to the record up to the end of the line or a byte at which `stops` holds, and returns that byte unread.
  template <class Stops>
  int copy_until(RawRecord& record, Stops stops) {
    for (std::string_view some = ahead(); !some.empty(); some = ahead()) {
      const size_t count =
          std::find_if(some.begin(), some.end(), [&](char byte) { return is_line_end(byte) || stops(byte); }) -
          some.begin();
      record.json.append(some.substr(0, count));
      at_ += count;
      if (record.json.size() > kMaxRecordBytes) {
        refuse(name_, ':', record.line, ": the record is larger than ", format_bytes(kMaxRecordBytes), "; split it");
      }
      if (count < some.size()) break;
    }
    return peek();
  }

 private:
  std::string name_;
  std::ifstream in_;
  std::string buffer_;
  size_t at_ = 0;
  int64_t line_ = 1;
};

// JSON Lines. A damaged line costs that record alone.
class LineReader : public RecordReader {
 public:
  explicit LineReader(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::optional<RawRecord> next() override {
    if (bytes_.skip_blanks() == Bytes::kEnd) return std::nullopt;
    RawRecord record{.line = bytes_.line()};
    bytes_.copy_until(record, [](char) { return false; });
    return record;
  }

 private:
  Bytes bytes_;
};

// JSON values that may span lines, found by matching brackets: an array's elements, or objects one after another.
class ValueReader : public RecordReader {
 public:
  explicit ValueReader(Bytes bytes) : bytes_(std::move(bytes)), in_array_(bytes_.peek() == '[') {
    if (in_array_) bytes_.take();
  }

  std::optional<RawRecord> next() override {
    const int first = bytes_.skip_blanks();
    if (in_array_ && first == ']') return end_array();
    if (first == Bytes::kEnd) {
      if (in_array_) stop_at(bytes_.line(), "the file ends before the array's closing ]; it may have been cut short");
      return std::nullopt;
    }
    if (first == ',' || first == ']' || first == '}') stop_at(bytes_.line(), "a record is missing or a bracket stray");
    RawRecord record{.line = bytes_.line()};
    copy_value(record);
    const int after = bytes_.skip_blanks();
    if (after == ',') {
      bytes_.take();
    } else if (in_array_ && after != ']' && after != Bytes::kEnd) {
      stop_at(bytes_.line(), "a comma or ] must follow the record that starts on line ", record.line);
    }
    return record;
  }

 private:
  template <class... Parts>
  [[noreturn]] void stop_at(int64_t line, const Parts&... parts) const {
    refuse(bytes_.name(), ':', line, ": not valid JSON: ", parts...);
  }

  std::nullopt_t end_array() {
    bytes_.take();
    in_array_ = false;
    if (bytes_.skip_blanks() != Bytes::kEnd) {
      stop_at(bytes_.line(), "more follows the array; write one array of records, or one JSON object a line");
    }
    return std::nullopt;
  }

  void copy_value(RawRecord& record) {
    const auto is_structure = [](char c) {
      return c == '"' || c == ',' || c == '{' || c == '}' || c == '[' || c == ']';
    };
    for (int64_t depth = 0;;) {
      const int byte = bytes_.copy_until(record, is_structure);
      if (byte == Bytes::kEnd) stop_at(record.line, "the file ends inside this record; it may have been cut short");
      const bool closes = byte == '}' || byte == ']';
      if (depth == 0 && (closes || byte == ',' || is_line_end(byte))) return;  // a number or a word
      record.json += bytes_.take();
      if (byte == '"') copy_string(record);
      if (byte == '{' || byte == '[') ++depth;
      if (closes) --depth;
      if (depth == 0) return;
    }
  }

  void copy_string(RawRecord& record) {
    while (true) {
      const int byte = bytes_.copy_until(record, [](char c) { return c == '"' || c == '\\'; });
      if (byte == Bytes::kEnd) return;
      if (is_line_end(byte)) {
        stop_at(bytes_.line(), R"(a string is not closed; inside one, write a line break as \n and a quote as \")");
      }
      record.json += bytes_.take();
      if (byte == '"') return;
      if (bytes_.peek() != Bytes::kEnd) record.json += bytes_.take();
    }
  }

  Bytes bytes_;
  bool in_array_;
};

void refuse_other_formats(Bytes& bytes) {
  const std::string_view start = bytes.ahead().substr(0, 4);
  const auto refuse_as = [&](std::string_view what, std::string_view fix) {
    refuse("dataset: ", bytes.name(), " is ", what, "; ", fix);
  };
  if (start.starts_with("\x1F\x8B")) refuse_as("compressed with gzip", "unpack it with gunzip");
  if (start == "\x28\xB5\x2F\xFD") refuse_as("compressed with zstd", "unpack it with unzstd");
  if (start == "PAR1") refuse_as("a Parquet file", "convert it to JSON Lines");
  if (start == "PK\x03\x04") refuse_as("a zip archive or a spreadsheet", "save the records as JSON Lines");
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF") || start.find('\0') != std::string_view::npos) {
    refuse_as("not UTF-8 text (UTF-16, most likely)", "convert it with iconv -f UTF-16 -t UTF-8");
  }
  if (bytes.ahead().starts_with("version https://git-lfs")) refuse_as("a Git LFS pointer", "run git lfs pull");
}

// Whether the first line leaves an object open, as a pretty-printer does.
bool starts_spread_object(std::string_view start) {
  const std::string_view line = start.substr(0, start.find_first_of("\r\n"));
  return line.starts_with('{') && "{["sv.find(line[line.find_last_not_of(kBlanks)]) != std::string_view::npos &&
         line.size() < start.size();
}

}  // namespace

std::unique_ptr<RecordReader> open_records(const std::filesystem::path& file) {
  std::error_code ignored;
  const auto status = std::filesystem::status(file, ignored);
  if (std::filesystem::is_directory(status)) refuse("dataset: ", file.string(), " is a directory; list its files");
  if (std::filesystem::is_other(status)) refuse("dataset: ", file.string(), " is a pipe or device; save it to a file");

  Bytes bytes(file);
  refuse_other_formats(bytes);
  const int first = bytes.skip_blanks();
  if (first == Bytes::kEnd) refuse("dataset: ", bytes.name(), " is empty");
  if (first == '[' || starts_spread_object(bytes.ahead())) return std::make_unique<ValueReader>(std::move(bytes));
  if (first != '{' && file.extension() != ".jsonl") {
    refuse("dataset: ", bytes.name(), " is neither a JSON array nor JSON Lines: line ", bytes.line(),
           " does not start with [ or {. Remove any title, comment or code fence, or write one record a line, such as ",
           R"({"text": "..."})");
  }
  return std::make_unique<LineReader>(std::move(bytes));
}

}  // namespace longhaul::data

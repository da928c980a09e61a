#include <string_view>
#include <utility>

#include "longhaul/base/error.hpp"

#include "data/readers/formats.hpp"

namespace longhaul::data {
namespace {

using namespace std::string_view_literals;

class JsonReader : public RecordReader {
 public:
  JsonReader(Bytes bytes, Columns columns)
      : bytes_(std::move(bytes)), columns_(std::move(columns)), position_(bytes_.position()) {}

  std::optional<RawRecord> next() final {
    std::optional<RawRecord> record = find_record();
    if (!record) return record;
    position_ = bytes_.position();
    try {
      columns_.rename_in(record->json);
    } catch (const InputError& error) {
      refuse(bytes_.name(), ':', record->line, ": ", error.what());
    }
    return record;
  }

  ReadPosition position() const final { return position_; }

 protected:
  virtual std::optional<RawRecord> find_record() = 0;

  Bytes bytes_;

 private:
  Columns columns_;
  ReadPosition position_;  // never past an array's end, which a later reading must find too
};

// JSON Lines. A damaged line costs that record alone.
class LineReader : public JsonReader {
 public:
  using JsonReader::JsonReader;

 private:
  std::optional<RawRecord> find_record() override {
    if (bytes_.skip_blanks() == Bytes::kEnd) return std::nullopt;
    RawRecord record{.line = bytes_.line()};
    bytes_.copy_line(record.json, record.line);
    return record;
  }
};

// JSON values that may span lines, found by matching brackets: an array's elements, or objects one after another.
class ValueReader : public JsonReader {
 public:
  ValueReader(Bytes bytes, Columns columns, bool in_array)
      : JsonReader(std::move(bytes), std::move(columns)), in_array_(in_array) {}

 private:
  std::optional<RawRecord> find_record() override {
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
      const int byte = bytes_.copy_until(record.json, record.line, is_structure);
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
      const int byte = bytes_.copy_until(record.json, record.line, [](char c) { return c == '"' || c == '\\'; });
      if (byte == Bytes::kEnd) return;
      if (is_line_end(byte)) {
        stop_at(bytes_.line(), R"(a string is not closed; inside one, write a line break as \n and a quote as \")");
      }
      record.json += bytes_.take();
      if (byte == '"') return;
      if (bytes_.peek() != Bytes::kEnd) record.json += bytes_.take();
    }
  }

  bool in_array_;
};

// Whether the first line leaves an object open, as a pretty-printer does.
bool starts_spread_object(std::string_view start) {
  const std::string_view line = start.substr(0, start.find_first_of("\r\n"));
  return line.starts_with('{') && "{["sv.find(line[line.find_last_not_of(kBlanks)]) != std::string_view::npos &&
         line.size() < start.size();
}

}  // namespace

std::unique_ptr<RecordReader> read_json(Bytes bytes, ReadPosition from, const Columns& columns) {
  const bool in_array = bytes.skip_blanks() == '[', spread = starts_spread_object(bytes.ahead());
  if (in_array) bytes.take();
  bytes.advance_to(from);
  if (in_array || spread) return std::make_unique<ValueReader>(std::move(bytes), columns, in_array);
  return std::make_unique<LineReader>(std::move(bytes), columns);
}

}  // namespace longhaul::data

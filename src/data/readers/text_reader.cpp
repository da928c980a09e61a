#include <utility>

#include "data/readers/formats.hpp"
#include "data/readers/json_text.hpp"

namespace longhaul::data {
namespace {

class TextReader : public RecordReader {
 public:
  TextReader(Bytes bytes, std::string field) : bytes_(std::move(bytes)), field_(std::move(field)) {}

  std::optional<RawRecord> next() override {
    while (bytes_.peek() != Bytes::kEnd) {
      RawRecord record{"{", bytes_.line()};
      text_.clear();
      bytes_.copy_line(text_, record.line);
      bytes_.take_line_end();
      if (text_.find_first_not_of(kBlanks) == std::string::npos) continue;
      append_json_name(record.json, field_);
      append_json_string(record.json, text_);
      record.json += '}';
      return record;
    }
    return std::nullopt;
  }

  ReadPosition position() const override { return bytes_.position(); }

 private:
  Bytes bytes_;
  std::string field_, text_;
};

}  // namespace

std::unique_ptr<RecordReader> read_text(Bytes bytes, ReadPosition from, const Columns& columns) {
  bytes.advance_to(from);
  return std::make_unique<TextReader>(std::move(bytes), columns.rename({"text"}).front());
}

}  // namespace longhaul::data

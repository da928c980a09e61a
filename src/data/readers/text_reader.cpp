#include <utility>

#include "data/readers/formats.hpp"
#include "data/readers/raw_row.hpp"

namespace longhaul::data {
namespace {

class TextReader : public RecordReader {
 public:
  TextReader(Bytes bytes, std::string field)
      : bytes_(std::move(bytes)),
        column_(std::make_shared<const std::vector<Column>>(1, Column{.name = std::move(field)})) {}

  std::optional<RawRecord> next() override {
    while (bytes_.peek() != Bytes::kEnd) {
      const int64_t line = bytes_.line();
      std::vector<std::string> cells(1);
      bytes_.copy_line(cells.front(), line);
      bytes_.take_line_end();
      if (cells.front().find_first_not_of(kBlanks) == std::string::npos) continue;
      return RawRecord{.line = line, .row = row_of_cells(column_, std::move(cells))};
    }
    return std::nullopt;
  }

  ReadPosition position() const override { return bytes_.position(); }

 private:
  Bytes bytes_;
  std::shared_ptr<const std::vector<Column>> column_;
};

}  // namespace

std::unique_ptr<RecordReader> read_text(Bytes bytes, ReadPosition from, const Columns& columns) {
  bytes.advance_to(from);
  return std::make_unique<TextReader>(std::move(bytes), columns.rename({"text"}).front());
}

}  // namespace longhaul::data

#include <algorithm>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"

#include "data/readers/formats.hpp"
#include "data/readers/raw_row.hpp"
#include "data/readers/stray_quotes.hpp"
#include "data/readers/table_header.hpp"
#include "data/readers/table_row.hpp"

namespace longhaul::data {
namespace {

constexpr std::string_view kFence = "```";  // around a table that was copied from Markdown

class TableReader : public RecordReader {
 public:
  TableReader(Bytes bytes, const TableHeader& header, ReadPosition from, const Columns& columns)
      : bytes_(std::move(bytes)), separator_(header.separator) {
    if (!header.doubt.empty()) refuse_readings(header.line, header.doubt);
    const std::string start(bytes_.ahead());
    fenced_ = start.starts_with(kFence);
    std::optional<TableRow> row = read_table_row(bytes_, separator_);
    while (row && row->line < header.line) row = read_table_row(bytes_, separator_);
    if (!row) refuse(bytes_.name(), " is empty");
    try {
      name_columns(*row, columns);
    } catch (const InputError& error) {
      refuse(bytes_.name(), ':', row->line, ": ", error.what());
    }
    stray_quotes_.emplace(start, separator_, *row, header_.size());
    bytes_.advance_to(from);
  }

  std::optional<RawRecord> next() override {
    while (std::optional<TableRow> row = read_table_row(bytes_, separator_, spaced_)) {
      check_quotes(*row);
      if (!repeats_header(*row) && !closes_fence(*row)) return as_record(std::move(*row));
    }
    return std::nullopt;
  }

  ReadPosition position() const override { return bytes_.position(); }

 private:
  [[noreturn]] void refuse_readings(int64_t line, const std::string& doubt) const {
    refuse(bytes_.name(), ':', line, ": the table has two readings: ", doubt);
  }

  void check_quotes(const TableRow& row) {
    if (!stray_quotes_->may_have_made(row)) return;
    int64_t last_line = row.line;
    for (const std::string& cell : row.cells) last_line += std::ranges::count(cell, '\n');
    refuse_readings(
        row.line,
        str("a quote on this line and one ", last_line == row.line ? "after it" : str("on line ", last_line),
            " may enclose one cell, or be text in ", last_line == row.line ? "separate cells" : "separate rows",
            R"(. If they are text, put each such cell in quotes, and write the quote inside it as "". )",
            "If they enclose one cell, say so by putting the header's names in quotes too"));
  }

  void name_columns(const TableRow& row, const Columns& columns) {
    if (!row.fault.empty()) refuse("in the header, ", row.fault);
    spaced_ = row.spaced;
    for (const std::string& cell : row.cells) header_.push_back(plain_name(cell));
    std::set<std::string> seen;
    for (const std::string& given : columns.rename(row.cells)) {
      const std::string name = plain_name(given);
      columns_->push_back({.name = name, .kind = column_kind(name)});
      if (columns_->back().kind != ColumnKind::unused && !seen.insert(name).second) {
        refuse("the header names the column ", name, " twice; remove or rename one");
      }
    }
    // Separators at the header's end make no columns, so that a row which runs over is still noticed.
    while (header_.size() > 1 && header_.back().empty()) header_.pop_back();
  }

  // As in files that were joined end to end.
  bool repeats_header(const TableRow& row) const {
    if (row.cells.size() < header_.size()) return false;
    return std::equal(header_.begin(), header_.end(), row.cells.begin(), [](const auto& name, const auto& cell) {
      return cell.size() <= name.size() + kLongestPadding && plain_name(cell) == name;
    });
  }

  bool closes_fence(const TableRow& row) const { return fenced_ && row.cells.size() == 1 && row.cells[0] == kFence; }

  // Cells that a row leaves off its end are absent.
  RawRecord as_record(TableRow&& row) const {
    RawRecord record{.line = row.line, .fault = row.fault};
    const size_t width = std::min(row.cells.size(), header_.size());
    if (record.fault.empty() &&
        !std::all_of(row.cells.begin() + static_cast<int64_t>(width), row.cells.end(), is_blank_cell)) {
      record.fault = str("it has ", row.cells.size(), " cells, but the header has ", header_.size(),
                         "; put quotes around a cell that holds the separator");
    }
    row.cells.resize(width);
    record.row = row_of_cells(columns_, std::move(row.cells));
    return record;
  }

  static constexpr size_t kLongestPadding = 32;

  Bytes bytes_;
  char separator_;
  bool spaced_ = false, fenced_ = false;
  std::vector<std::string> header_;  // plain names, before renaming
  std::shared_ptr<std::vector<Column>> columns_ = std::make_shared<std::vector<Column>>();
  std::optional<StrayQuotes> stray_quotes_;
};

}  // namespace

bool starts_table(std::string_view start, const Columns& columns) {
  const TableHeader header = find_header(start, '\t', columns);
  const bool has_tabs = header.separator == '\t' && header.filled > 1;
  const std::string_view below = start.substr(std::min(start.find('\n'), start.size()));
  const bool has_lists = below.starts_with("\n[{") || below.starts_with("\n\"[{");
  return header.is_first_row && header.doubt.empty() && header.known >= (has_tabs || has_lists ? 1 : 2);
}

std::unique_ptr<RecordReader> read_table(Bytes bytes, char usual_separator, ReadPosition from, const Columns& columns) {
  const TableHeader header = find_header(bytes.ahead(), usual_separator, columns);
  return std::make_unique<TableReader>(std::move(bytes), header, from, columns);
}

}  // namespace longhaul::data

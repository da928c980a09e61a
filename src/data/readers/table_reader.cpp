#include <algorithm>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"

#include "data/readers/formats.hpp"
#include "data/readers/json_text.hpp"
#include "data/readers/list_cell.hpp"
#include "data/readers/table_header.hpp"
#include "data/readers/table_row.hpp"

namespace longhaul::data {
namespace {

// TRL's prompt and completion may be lists of messages.
bool starts_messages(std::string_view cell) {
  if (!cell.starts_with("[{\"") && !cell.starts_with("[{'")) return false;
  return cell.substr(3).starts_with("role") || cell.substr(3).starts_with("content");
}

// A cell is a string, unless its column takes a list.
void append_cell(std::string& json, const std::string& name, ColumnKind kind, const std::string& cell) {
  if (kind == ColumnKind::list) {
    static const std::set<std::string> kAbsent{"", "nan", "none", "null", "na"};
    if (is_blank_cell(cell) || (cell.size() <= 4 && kAbsent.contains(plain_name(cell)))) return;
  }
  const bool takes_list = kind == ColumnKind::list || (kind == ColumnKind::unused && cell == "[]") ||
                          ((name == "prompt" || name == "completion") && starts_messages(cell));
  append_json_name(json, name);
  if (const std::optional<std::string> list = takes_list ? list_cell_as_json(cell) : std::nullopt) {
    json += *list;
  } else {
    append_json_string(json, cell);
  }
}

class TableReader : public RecordReader {
 public:
  TableReader(Bytes bytes, const TableHeader& header, ReadPosition from, const Columns& columns)
      : bytes_(std::move(bytes)), separator_(header.separator) {
    std::optional<TableRow> row = read_table_row(bytes_, separator_);
    while (row && row->line < header.line) row = read_table_row(bytes_, separator_);
    if (!row) refuse(bytes_.name(), " is empty");
    try {
      name_columns(*row, columns);
    } catch (const InputError& error) {
      refuse(bytes_.name(), ':', row->line, ": ", error.what());
    }
    bytes_.advance_to(from);
  }

  std::optional<RawRecord> next() override {
    while (std::optional<TableRow> row = read_table_row(bytes_, separator_, spaced_)) {
      if (!repeats_header(*row)) return as_record(*row);
    }
    return std::nullopt;
  }

  ReadPosition position() const override { return bytes_.position(); }

 private:
  void name_columns(const TableRow& row, const Columns& columns) {
    if (!row.fault.empty()) refuse("in the header, ", row.fault);
    spaced_ = row.spaced;
    for (const std::string& cell : row.cells) header_.push_back(plain_name(cell));
    std::set<std::string> seen;
    for (const std::string& given : columns.rename(row.cells)) {
      const std::string& name = names_.emplace_back(plain_name(given));
      kinds_.push_back(column_kind(name));
      if (kinds_.back() != ColumnKind::unused && !seen.insert(name).second) {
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

  // Cells that a row leaves off its end are absent.
  RawRecord as_record(const TableRow& row) const {
    RawRecord record{"{", row.line, row.fault};
    const size_t width = std::min(row.cells.size(), header_.size());
    if (record.fault.empty() &&
        !std::all_of(row.cells.begin() + static_cast<int64_t>(width), row.cells.end(), is_blank_cell)) {
      record.fault = str("it has ", row.cells.size(), " cells, but the header has ", header_.size(),
                         "; put quotes around a cell that holds the separator");
    }
    for (size_t at = 0; at < width; ++at) {
      if (!names_[at].empty()) append_cell(record.json, names_[at], kinds_[at], row.cells[at]);
    }
    record.json += '}';
    return record;
  }

  static constexpr size_t kLongestPadding = 32;

  Bytes bytes_;
  char separator_;
  bool spaced_ = false;
  std::vector<std::string> header_, names_;  // plain names, before and after renaming
  std::vector<ColumnKind> kinds_;
};

}  // namespace

bool starts_table(std::string_view start, const Columns& columns) {
  const TableHeader header = find_header(start, '\t', columns);
  const bool has_tabs = header.separator == '\t' && header.filled > 1;
  const std::string_view below = start.substr(std::min(start.find('\n'), start.size()));
  const bool has_lists = below.starts_with("\n[{") || below.starts_with("\n\"[{");
  return header.line_before == 0 && header.known >= (has_tabs || has_lists ? 1 : 2);
}

std::unique_ptr<RecordReader> read_table(Bytes bytes, char usual_separator, ReadPosition from, const Columns& columns) {
  const TableHeader header = find_header(bytes.ahead(), usual_separator, columns);
  return std::make_unique<TableReader>(std::move(bytes), header, from, columns);
}

}  // namespace longhaul::data

#include "data/readers/table_row.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::data {
namespace {

constexpr std::string_view kQuoting = R"(put the cell in quotes, and write each quote inside it as "")";

class RowParser {
 public:
  RowParser(Bytes& bytes, char separator) : bytes_(bytes), separator_(separator) { row_.line = bytes.line(); }

  TableRow parse(bool unspace) && {
    std::vector<size_t> spaced_cells;
    size_t size = 0;
    row_.spaced = true;
    for (bool more = true; more;) {
      if (row_.cells.size() == kMaxCells) stop("the row has more than ", with_commas(kMaxCells), " cells");
      const bool first = row_.cells.empty();
      std::string& cell = row_.cells.emplace_back();
      copy_until(cell, [](char byte) { return byte != ' '; });
      // Below a spaced header, a quote or an empty cell may still follow its separator directly.
      const bool is_neutral = unspace && (bytes_.peek() == '"' || bytes_.peek() == separator_);
      if (!first && cell.empty() && !is_line_end(bytes_.peek()) && !is_neutral) row_.spaced = false;
      if (bytes_.peek() == '"') {
        read_quoted(cell);
      } else {
        if (!first && !cell.empty()) spaced_cells.push_back(row_.cells.size() - 1);
        copy_to_separator(cell);
      }
      size += cell.size();
      check_record_size(size, bytes_.name(), row_.line);
      more = separator_ != kNoSeparator && bytes_.peek() == separator_;
      if (more) bytes_.take();
    }
    bytes_.take_line_end();
    row_.next_line = bytes_.line();
    if (unspace && row_.spaced) {
      for (const size_t at : spaced_cells) row_.cells[at].erase(0, 1);
    }
    return std::move(row_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void stop(const Parts&... parts) const {
    refuse(bytes_.name(), ':', row_.line, ": not a valid table: ", parts...);
  }

  template <class Stops>
  int copy_until(std::string& text, Stops stops) {
    return bytes_.copy_until(text, row_.line, stops);
  }

  void copy_to_separator(std::string& text) {
    copy_until(text, [&](char byte) { return byte == separator_; });
  }

  std::string read_to_closing_quote() {
    std::string text;
    bytes_.take();
    while (true) {
      const int byte = copy_until(text, [](char c) { return c == '"'; });
      if (byte == Bytes::kEnd) stop("a quote is never closed; unless the file was cut short, ", kQuoting);
      if (is_line_end(byte)) {
        bytes_.take_line_end();
        text += '\n';
        continue;
      }
      bytes_.take();
      if (bytes_.peek() != '"') return text;
      text += bytes_.take();
    }
  }

  // `cell` holds the spaces before the quote.
  void read_quoted(std::string& cell) {
    const int64_t first_line = bytes_.line();
    std::string inside = read_to_closing_quote(), after;
    copy_to_separator(after);
    if (is_blank_cell(after)) {
      cell = std::move(inside);
      row_.has_quoted_cell = true;
      return;
    }
    if (inside.ends_with('\\')) stop(R"(a quote inside a cell is written as \"; write it as "")");
    if (bytes_.line() != first_line) stop("text follows a closing quote on line ", bytes_.line(), "; ", kQuoting);
    // Tab-separated files are often written without any quoting, and the cell then merely starts with a quotation.
    if (separator_ == '\t' && inside.find_first_of("\t\"") == std::string::npos && !after.ends_with('"')) {
      cell += str('"', inside, '"', after);
    } else {
      row_.fault = str("text follows a closing quote; ", kQuoting);
    }
  }

  Bytes& bytes_;
  char separator_;
  TableRow row_;
};

}  // namespace

bool is_blank_cell(const std::string& cell) { return cell.find_first_not_of(kBlanks) == std::string::npos; }

std::optional<TableRow> read_table_row(Bytes& bytes, char separator, bool unspace) {
  while (bytes.peek() != Bytes::kEnd) {
    TableRow row = RowParser(bytes, separator).parse(unspace);
    if (!row.fault.empty() || !std::ranges::all_of(row.cells, is_blank_cell)) return row;
  }
  return std::nullopt;
}

std::vector<TableRow> rows_at_start(std::string_view start, char separator, size_t most) {
  std::vector<TableRow> rows;
  Bytes bytes(memory_source(std::string(start)), "");
  try {
    while (rows.size() < most) {
      std::optional<TableRow> row = read_table_row(bytes, separator);
      if (!row) break;
      rows.push_back(std::move(*row));
    }
  } catch (const InputError&) {
    return rows;  // the separator is another, or `start` ends inside a row
  }
  return rows;
}

}  // namespace longhaul::data

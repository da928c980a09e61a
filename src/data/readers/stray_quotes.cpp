#include "data/readers/stray_quotes.hpp"

#include <algorithm>
#include <cstdint>

namespace longhaul::data {

StrayQuotes::StrayQuotes(std::string_view start, char separator, const TableRow& header, size_t width)
    : start_(start), separator_(separator), width_(width), padded_width_(header.cells.size()), spaced_(header.spaced) {
  // In a table of one column every line is a whole row, and a cell of several lines loses none of them.
  if (header.has_quoted_cell || width == 1) quotes_are_meant_ = true;
}

bool StrayQuotes::may_have_made(const TableRow& row) {
  if (quotes_are_meant_ == true || !row.has_quoted_cell || !splits_into_rows(row)) return false;
  if (!quotes_are_meant_) quotes_are_meant_ = is_quoted_by_a_program();
  return !*quotes_are_meant_;
}

bool StrayQuotes::splits_into_rows(const TableRow& row) const {
  for (size_t index = 0; index < row.cells.size(); ++index) {
    if (splits_into_rows(row, index)) return true;
  }
  return false;
}

bool StrayQuotes::splits_into_rows(const TableRow& row, size_t index) const {
  const std::string_view cell = row.cells[index];
  // A quote inside the cell was written as two, which only quoting does.
  if (cell.find('"') != std::string_view::npos) return false;
  const bool has_separator = cell.find(separator_) != std::string_view::npos;
  if (!has_separator && row.cells.size() <= padded_width_) return false;
  // Rows of a tab-separated file may lack their last cells. With commas, too much prose would pass for such rows.
  const bool is_one_line = cell.find('\n') == std::string_view::npos;
  const size_t fewest_cells = separator_ == '\t' && !is_one_line ? 2 : width_;
  for (size_t begin = 0, end = 0; begin <= cell.size(); begin = end + 1) {
    end = std::min(cell.find('\n', begin), cell.size());
    const std::string_view line = cell.substr(begin, end - begin);
    const bool is_first = begin == 0, is_last = end == cell.size();
    if (!is_first && !is_last && line.find_first_not_of(kBlanks) == std::string_view::npos) continue;
    const size_t cells = 1 + std::ranges::count(line, separator_) + (is_first ? index : 0) +
                         (is_last ? row.cells.size() - index - 1 : 0);
    if (cells < fewest_cells || cells > (is_one_line ? width_ : padded_width_)) return false;
  }
  return !has_separator || !is_separator_in_text(cell, index > 0 && is_blank_cell(row.cells.front()));
}

// Tabs that only indent lines, or commas that each have a space after them, unlike the table's own.
bool StrayQuotes::is_separator_in_text(std::string_view cell, bool row_starts_blank) const {
  for (size_t at = cell.find(separator_); at != std::string_view::npos; at = cell.find(separator_, at + 1)) {
    const bool indents = at > 0 && (cell[at - 1] == '\n' || cell[at - 1] == '\t') && !row_starts_blank;
    const bool punctuates = !spaced_ && (at + 1 == cell.size() || cell[at + 1] == ' ' || cell[at + 1] == '\n');
    if (!(separator_ == '\t' ? indents : punctuates)) return false;
  }
  return true;
}

// Among many rows that need their quotes, one that could do without them is a coincidence.
bool StrayQuotes::is_quoted_by_a_program() const {
  constexpr int64_t kManyRows = 20;
  const auto needs_quotes = [&](const std::string& cell) {
    return cell.find(separator_) != std::string::npos || cell.find('\n') != std::string::npos;
  };
  return std::ranges::count_if(rows_at_start(start_, separator_, SIZE_MAX), [&](const TableRow& row) {
           return std::ranges::any_of(row.cells, needs_quotes) && !splits_into_rows(row);
         }) >= kManyRows;
}

}  // namespace longhaul::data

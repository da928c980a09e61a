#include "data/readers/table_header.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <tuple>
#include <utility>
#include <vector>

#include "longhaul/base/error.hpp"

#include "data/readers/raw_row.hpp"
#include "data/readers/table_row.hpp"

namespace longhaul::data {
namespace {

constexpr size_t kProbeBytes = size_t{1} << 16U;
constexpr size_t kProbeRows = 20;

// One of the first rows under one separator, as if it were the header.
struct Candidate {
  char separator = ',';
  int64_t line = 0;
  int64_t line_before = 0;        // of the row above it that is not blank; 0 if there is none
  int64_t cells = 0, width = 0;   // all; up to the last that is not blank
  int64_t filled = 0, known = 0;  // that are not blank; that name a field of records
  std::string first_cell, first_known;
  bool all_names = true;  // no cell looks like a number, a date, a list or a sentence
  bool spaced = false;    // a space follows each separator, as in prose
  bool set_off = false;   // a blank row lies above it, and none below

  bool is_lone() const { return width == 1; }
  bool heads_plain_text() const { return is_lone() && (first_known == "text" || first_known == "content"); }
};

bool starts_with_digit(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) != 0;
}

bool looks_like_name(const std::string& name) {
  constexpr size_t kLongestName = 64;
  return name.size() <= kLongestName && !starts_with_digit(name) && name.find_first_of("{!?=`") == std::string::npos &&
         !name.ends_with('.') && !name.ends_with(':');
}

Candidate examine(const TableRow& row, char separator, const Columns& columns) {
  Candidate candidate{.separator = separator,
                      .line = row.line,
                      .cells = std::ssize(row.cells),
                      .first_cell = plain_name(row.cells.front()),
                      .spaced = row.spaced && row.cells.size() > 1};
  for (int64_t at = 0; at < candidate.cells; ++at) {
    if (is_blank_cell(row.cells[at])) continue;
    const std::string name = plain_name(columns.name_of(row.cells[at]));
    ++candidate.filled;
    candidate.width = at + 1;
    candidate.all_names &= looks_like_name(name);
    if (column_kind(name) != ColumnKind::unused && candidate.known++ == 0) candidate.first_known = name;
  }
  return candidate;
}

std::vector<Candidate> first_rows(std::string_view start, char separator, const Columns& columns) {
  std::vector<Candidate> rows;
  int64_t next_line = 1;
  for (const TableRow& row : rows_at_start(start.substr(0, kProbeBytes), separator, kProbeRows)) {
    Candidate candidate = examine(row, separator, columns);
    candidate.set_off = row.line > next_line;
    if (!rows.empty()) {
      candidate.line_before = rows.back().line;
      rows.back().set_off &= !candidate.set_off;
    }
    next_line = row.next_line;
    rows.push_back(std::move(candidate));
  }
  return rows;
}

// A title may happen to hold a field's name, such as "Conversations".
bool may_be_title_of(const Candidate& upper, const Candidate& lower) {
  if (lower.line <= upper.line || lower.known == 0 || !lower.all_names) return false;
  const bool is_next = lower.line_before == upper.line;
  if (lower.known > upper.known && lower.known == lower.filled) return is_next || lower.set_off;
  return is_next && upper.is_lone() && lower.filled > 1 && !(lower.spaced && upper.heads_plain_text());
}

// Whether `upper` could head a table in which the supposed header is data. `below` is that data, under the separator of
// `upper`.
bool could_head(const Candidate& upper, const Candidate& below, const Candidate& header) {
  const bool is_other_separator = upper.separator != header.separator;
  if (upper.is_lone()) {
    if (is_other_separator) return false;
    const bool is_one_word = upper.all_names && upper.first_cell.find('_') == std::string::npos;
    return upper.heads_plain_text() || (header.is_lone() && is_one_word);
  }
  if (is_other_separator && below.is_lone() && !header.is_lone()) return false;
  if (upper.spaced && !below.spaced) return false;  // a title with a comma
  return upper.width >= below.width || !header.all_names;
}

std::vector<const Candidate*> rivals_of(const Candidate& header, const std::vector<std::vector<Candidate>>& readings) {
  std::vector<const Candidate*> rivals;
  for (const std::vector<Candidate>& rows : readings) {
    const auto past = std::ranges::upper_bound(rows, header.line, {}, &Candidate::line);
    for (auto upper = rows.begin(); past - upper > 1; ++upper) {
      if (could_head(*upper, *(past - 1), header)) rivals.push_back(&*upper);
    }
  }
  return rivals;
}

// Any one of these signs also occurs in a row of data, so two are needed.
bool outweighs(const Candidate& header, const std::vector<const Candidate*>& rivals) {
  const bool mostly_known = 2 * header.known > header.filled;
  const bool rivals_are_notes = std::ranges::none_of(rivals, &Candidate::all_names);
  return header.all_names && std::ranges::count(std::array{mostly_known, header.set_off, rivals_are_notes}, true) >= 2;
}

std::string doubt_about(const Candidate& header, const std::vector<std::vector<Candidate>>& readings) {
  if (header.known == 0) return "";
  const std::vector<const Candidate*> rivals = rivals_of(header, readings);
  if (!rivals.empty() && !outweighs(header, rivals)) {
    const int64_t other = std::ranges::min(rivals, {}, &Candidate::line)->line;
    return str("this row, which holds the word ", header.first_known,
               ", may be the header, or data below a header on line ", other,
               ". If it is the header, remove the lines above it. If not, say which columns to train with the key ",
               "columns, as in {message: text}, and put quotes around a cell that holds the separator");
  }
  if (!starts_with_digit(header.first_cell) || header.is_lone()) return "";
  return str("this row, which holds the word ", header.first_known, " but starts with a number, may be the header or ",
             "data. Add a header above it, or give its first column a name");
}

}  // namespace

TableHeader find_header(std::string_view start, char usual, const Columns& columns) {
  std::string separators = ",\t;|";
  std::ranges::iter_swap(separators.begin(), std::ranges::find(separators, usual));
  std::vector<std::vector<Candidate>> readings;
  std::vector<Candidate> rows;
  for (const char separator : separators) {
    readings.push_back(first_rows(start, separator, columns));
    rows.insert(rows.end(), readings.back().begin(), readings.back().end());
  }
  if (rows.empty()) return {.separator = usual};
  std::ranges::stable_sort(
      rows, {}, [](const Candidate& row) { return std::tuple(row.known == 0, row.line, -row.known, -row.cells); });
  const auto below_title =
      std::ranges::find_if(rows, [&](const Candidate& row) { return may_be_title_of(rows.front(), row); });
  const Candidate& header = below_title != rows.end() ? *below_title : rows.front();
  return {.separator = header.cells == 1 ? kNoSeparator : header.separator,
          .line = header.line,
          .known = header.known,
          .filled = header.filled,
          .is_first_row = header.line_before == 0,
          .doubt = doubt_about(header, readings)};
}

}  // namespace longhaul::data

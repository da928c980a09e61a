#include "data/readers/table_header.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <vector>

#include "longhaul/base/error.hpp"

#include "data/readers/table_row.hpp"

namespace longhaul::data {
namespace {

constexpr size_t kProbeBytes = size_t{1} << 16U;
constexpr size_t kProbeRows = 20;

// The first rows, each as if it were the header.
std::vector<TableHeader> first_rows(std::string_view start, char separator, const Columns& columns) {
  std::vector<TableHeader> rows;
  Bytes bytes(memory_source(std::string(start.substr(0, kProbeBytes))), "");
  const auto next_row = [&]() -> std::optional<TableRow> {
    try {
      return read_table_row(bytes, separator);
    } catch (const InputError&) {
      return std::nullopt;  // the separator is another, or the probe ends inside a row
    }
  };
  while (rows.size() < kProbeRows) {
    const std::optional<TableRow> row = next_row();
    if (!row) break;
    TableHeader header{separator, row->line, 0, 0, std::ssize(row->cells), rows.empty() ? 0 : rows.back().line};
    for (const std::string& cell : row->cells) {
      header.filled += is_blank_cell(cell) ? 0 : 1;
      header.known += column_kind(plain_name(columns.name_of(cell))) == ColumnKind::unused ? 0 : 1;
    }
    header.lone = header.filled == 1 && !is_blank_cell(row->cells.front());
    rows.push_back(header);
  }
  return rows;
}

// A title may happen to be a field's name, such as "Conversations".
bool is_title_of(const TableHeader& upper, const TableHeader& lower) {
  if (lower.line_before != upper.line) return false;
  return lower.known > upper.known || (upper.lone && lower.filled > 1);
}

}  // namespace

ColumnKind column_kind(std::string_view name) {
  static const std::set<std::string_view> texts{
      "text",    "content",  "system",     "system_prompt", "instruction", "input",  "output",     "query", "prompt",
      "problem", "question", "completion", "response",      "solution",    "answer", "answer_key", "target"};
  static const std::set<std::string_view> lists{"messages",   "conversations",  "conversation", "history",
                                                "tools",      "functions",      "input_ids",    "labels",
                                                "loss_scale", "attention_mask", "answers",      "targets"};
  if (texts.contains(name)) return ColumnKind::text;
  return lists.contains(name) ? ColumnKind::list : ColumnKind::unused;
}

TableHeader find_header(std::string_view start, char usual, const Columns& columns) {
  std::string separators = ",\t;|";
  std::ranges::iter_swap(separators.begin(), std::ranges::find(separators, usual));
  std::vector<TableHeader> rows;
  for (const char separator : separators) {
    for (const TableHeader& row : first_rows(start, separator, columns)) rows.push_back(row);
  }
  if (rows.empty()) return {usual};
  std::ranges::stable_sort(
      rows, {}, [](const TableHeader& row) { return std::tuple(row.known == 0, row.line, -row.known, -row.cells); });
  TableHeader header = rows.front();
  for (const TableHeader& row : rows) {
    if (row.known > 0 && is_title_of(header, row)) {
      header = row;
      break;
    }
  }
  if (header.cells == 1) header.separator = kNoSeparator;
  return header;
}

}  // namespace longhaul::data

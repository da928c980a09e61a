#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/readers/bytes.hpp"

namespace longhaul::data {

constexpr char kNoSeparator = '\n';  // of a table with one column
constexpr size_t kMaxCells = size_t{1} << 16U;

struct TableRow {
  std::vector<std::string> cells;
  int64_t line = 0, next_line = 0;  // where it starts, and the line below its end
  std::string fault;                // why the cells cannot be trusted, if so
  bool spaced = false;              // whether a space follows every separator
  bool has_quoted_cell = false;
};

// The next row of RFC 4180 text that is not blank; line breaks inside cells become LF. With `unspace`, a spaced row
// loses those spaces. Refuses quoting that leaves the row's end in doubt.
std::optional<TableRow> read_table_row(Bytes& bytes, char separator, bool unspace = false);

// The rows that the beginning of a file gives under this separator, up to one that cannot be read.
std::vector<TableRow> rows_at_start(std::string_view start, char separator, size_t most);

bool is_blank_cell(const std::string& cell);

}  // namespace longhaul::data

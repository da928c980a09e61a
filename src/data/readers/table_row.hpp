#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/readers/bytes.hpp"

namespace longhaul::data {

constexpr char kNoSeparator = '\n';  // of a table with one column
constexpr size_t kMaxCells = size_t{1} << 16U;

struct TableRow {
  std::vector<std::string> cells;
  int64_t line = 0;
  std::string fault;    // why the cells cannot be trusted, if so
  bool spaced = false;  // whether a space follows every separator
};

// The next row of RFC 4180 text that is not blank; line breaks inside cells become LF. With `unspace`, a spaced row
// loses those spaces. Refuses quoting that leaves the row's end in doubt.
std::optional<TableRow> read_table_row(Bytes& bytes, char separator, bool unspace = false);

bool is_blank_cell(const std::string& cell);

}  // namespace longhaul::data

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "longhaul/data/columns.hpp"

namespace longhaul::data {

// What the column of this plain name holds, as far as records are concerned.
enum class ColumnKind { unused, text, list };
ColumnKind column_kind(std::string_view name);

struct TableHeader {
  char separator = ',';
  int64_t line = 0;
  int64_t known = 0, filled = 0, cells = 0;  // cells that name a field of records; that are not blank; all
  int64_t line_before = 0;                   // of the row above it that is not blank; 0 if there is none
  bool lone = false;                         // only its first cell is filled
};

// The first row that names a field of records under some separator, or else the first row. `start` is the beginning of
// the file, and `usual` the separator that its name announces.
TableHeader find_header(std::string_view start, char usual, const Columns& columns);

}  // namespace longhaul::data

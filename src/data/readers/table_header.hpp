#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "longhaul/data/columns.hpp"

namespace longhaul::data {

struct TableHeader {
  char separator = ',';
  int64_t line = 0;
  int64_t known = 0, filled = 0;  // cells that name a field of records; that are not blank
  bool is_first_row = true;
  std::string doubt;  // how else the file can be read, and the fix; empty if this row is surely the header
};

// The first row that names a field of records under some separator, or else the first row. `start` is the beginning of
// the file, and `usual` the separator that its name announces.
TableHeader find_header(std::string_view start, char usual, const Columns& columns);

}  // namespace longhaul::data

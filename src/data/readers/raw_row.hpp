#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/data/record_reader.hpp"

#include "base/json.hpp"

namespace longhaul::data {

// A record of a format that has columns.
class RawRow {
 public:
  virtual ~RawRow() = default;

  virtual Json fields() const = 0;  // an object; throws BadRecord
  virtual size_t bytes() const = 0;
};

// What the column of this plain name holds, as far as records are concerned.
enum class ColumnKind { unused, text, list };
ColumnKind column_kind(std::string_view name);

struct Column {
  std::string name;  // empty for one that is passed over
  ColumnKind kind = ColumnKind::text;
};

// Cells of text, no more than there are columns. A cell is a string, unless its column takes a list.
std::shared_ptr<const RawRow> row_of_cells(std::shared_ptr<const std::vector<Column>> columns,
                                           std::vector<std::string> cells);

// The record from the same place, with other fields.
RawRecord with_fields(const RawRecord& raw, Json fields);

// Throws BadRecord.
void require_utf8(std::string_view text);

}  // namespace longhaul::data

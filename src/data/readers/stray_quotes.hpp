#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/readers/table_row.hpp"

namespace longhaul::data {

// In a table that was written without quoting, a quote that starts one cell and another that ends a later one make one
// cell of everything between them.
class StrayQuotes {
 public:
  // `start` is the beginning of the file, and `width` the header's number of columns.
  StrayQuotes(std::string_view start, char separator, const TableRow& header, size_t width);

  // Whether the row's lines would be whole rows if its quotes were text, and nothing else tells the two readings apart.
  bool may_have_made(const TableRow& row);

 private:
  bool splits_into_rows(const TableRow& row) const;
  bool splits_into_rows(const TableRow& row, size_t index) const;
  bool is_separator_in_text(std::string_view cell, bool row_starts_blank) const;
  bool is_quoted_by_a_program() const;

  std::string start_;
  char separator_;
  size_t width_, padded_width_;  // the header without and with separators at its end
  bool spaced_;
  std::optional<bool> quotes_are_meant_;
};

}  // namespace longhaul::data

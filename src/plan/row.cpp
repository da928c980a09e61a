#include "longhaul/plan/row.hpp"

#include <algorithm>

namespace longhaul {

RowSize size_of(const Row& row) {
  RowSize size{std::ssize(row.tokens), std::ssize(row.labels) - std::ranges::count(row.labels, kNoLabel)};
  for (const int64_t length : row.document_lengths) size.squared_lengths += length * length;
  return size;
}

}  // namespace longhaul

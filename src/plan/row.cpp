#include "longhaul/plan/row.hpp"

#include <algorithm>

namespace longhaul {

RowSize size_of(const Row& row) {
  RowSize size{std::ssize(row.tokens), std::ssize(row.labels) - std::ranges::count(row.labels, kNoLabel)};
  for (const int64_t length : row.document_lengths) size.squared_lengths += length * length;
  size.pairs = std::ssize(row.pairs);
  auto first = row.labels.begin();
  for (int64_t index = 0; index < size.pairs; ++index) {
    const int64_t chosen = row.document_lengths[2 * index], second = row.document_lengths[2 * index + 1];
    const int64_t shared = row.pairs[index].shared;
    size.chosen_targets += chosen - std::count(first, first + chosen, kNoLabel);
    size.second_tokens += second;
    size.squared_seconds += second * second;
    size.shared_tokens += shared;
    size.squared_shared += shared * shared;
    first += chosen + second;
  }
  size_t document = 0;
  int64_t start = 0;
  for (const Picture& picture : row.pictures) {
    while (size.pairs > 0 && picture.begin >= start + row.document_lengths[document]) {
      start += row.document_lengths[document++];
    }
    if (document % 2 == 1 && picture.end() <= start + row.pairs[document / 2].shared) continue;  // it is encoded once
    size.patches += picture.patches();
    size.squared_patches += picture.squared_patches();
  }
  return size;
}

}  // namespace longhaul

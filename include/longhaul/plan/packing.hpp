#pragma once

#include <cstdint>
#include <span>
#include <vector>

// Deals samples, known only by their lengths, into rows. Runs resume on the result, so it must never change.
namespace longhaul {

// The tokens [begin, begin + length) of a sample: one document of a row.
struct Piece {
  int64_t sample = 0, begin = 0, length = 0;

  bool operator==(const Piece&) const = default;
};

struct Packing {
  std::vector<Piece> pieces;
  std::vector<int64_t> row_starts{0};  // into `pieces`; one more than there are rows

  int64_t rows() const { return std::ssize(row_starts) - 1; }
  std::span<const Piece> row(int64_t index) const {
    return {pieces.data() + row_starts[index], pieces.data() + row_starts[index + 1]};
  }
};

// A row a sample, in order.
Packing pack_singly(std::span<const int64_t> lengths);

// Best fit decreasing: longest sample first, into the fullest row that has room, the earliest on ties. A sample past
// the capacity has a row to itself. Rows come in the order of their earliest samples, not sorted by length.
Packing pack_best_fit(std::span<const int64_t> lengths, int64_t capacity);

// Also spreads the tower's work over the rows, since a step lasts as long as its busiest rank: a sample with `patches`
// goes into the row with the fewest that has room. It is pack_best_fit if there are none, or this takes 2% more rows.
Packing pack_with_pictures(std::span<const int64_t> lengths, std::span<const int64_t> patches, int64_t capacity);

// The samples end to end, cut wherever a row is full. A document's first token is never a target, so the piece after a
// cut starts with the token before the cut again: every target is trained exactly once. Needs a capacity of 2 or more.
Packing pack_concatenated(std::span<const int64_t> lengths, int64_t capacity);

}  // namespace longhaul

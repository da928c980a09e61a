#include "longhaul/plan/packing.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "longhaul/base/random.hpp"

namespace longhaul {
namespace {

using Rows = std::vector<std::vector<int64_t>>;

std::vector<int64_t> random_lengths(uint64_t seed, int64_t count, int64_t longest) {
  std::vector<int64_t> lengths(count);
  for (int64_t at = 0; at < count; ++at) lengths[at] = 1 + static_cast<int64_t>(random_bits(seed, at) % longest);
  return lengths;
}

Rows samples_by_row(const Packing& packing) {
  Rows rows(packing.rows());
  for (int64_t row = 0; row < packing.rows(); ++row) {
    for (const Piece& piece : packing.row(row)) rows[row].push_back(piece.sample);
  }
  return rows;
}

// The definition, in quadratic time.
Rows best_fit_by_search(const std::vector<int64_t>& lengths, int64_t capacity) {
  std::vector<int64_t> order(lengths.size()), room;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
  Rows rows;
  for (const int64_t sample : order) {
    size_t best = rows.size();
    for (size_t row = 0; row < rows.size(); ++row) {
      if (room[row] >= lengths[sample] && (best == rows.size() || room[row] < room[best])) best = row;
    }
    if (best == rows.size()) {
      rows.emplace_back();
      room.push_back(capacity);
    }
    rows[best].push_back(sample);
    room[best] -= lengths[sample];
  }
  for (auto& row : rows) std::sort(row.begin(), row.end());
  std::sort(rows.begin(), rows.end());
  return rows;
}

TEST(Packing, SinglyKeepsTheOrder) {
  EXPECT_EQ(samples_by_row(pack_singly(std::vector<int64_t>{3, 9, 1})), (Rows{{0}, {1}, {2}}));
}

TEST(Packing, BestFitTakesTheFullestRowThatHasRoom) {
  EXPECT_EQ(samples_by_row(pack_best_fit(std::vector<int64_t>{1, 4, 7, 5, 10}, 10)), (Rows{{0, 1, 3}, {2}, {4}}));
  EXPECT_EQ(pack_best_fit({}, 10).rows(), 0);
  EXPECT_EQ(samples_by_row(pack_best_fit(std::vector<int64_t>{1, 11, 2, 30}, 10)), (Rows{{0, 2}, {1}, {3}}));
}

TEST(Packing, BestFitEqualsItsDefinition) {
  for (int64_t capacity = 2; capacity < 60; ++capacity) {
    const std::vector<int64_t> lengths = random_lengths(capacity, 150, capacity);
    ASSERT_EQ(samples_by_row(pack_best_fit(lengths, capacity)), best_fit_by_search(lengths, capacity)) << capacity;
  }
}

TEST(Packing, BestFitFillsLongRows) {
  const std::vector<int64_t> lengths = random_lengths(1, 100000, 1500);
  const int64_t tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  EXPECT_GT(tokens * 1000, pack_best_fit(lengths, 4096).rows() * 4096 * 995);
}

TEST(Packing, ConcatenationRepeatsTheTokenBeforeACut) {
  const Packing packing = pack_concatenated(std::vector<int64_t>{2, 6, 2}, 4);
  EXPECT_EQ(packing.pieces, (std::vector<Piece>{{0, 0, 2}, {1, 0, 2}, {1, 1, 4}, {1, 4, 2}, {2, 0, 2}}));
  EXPECT_EQ(packing.row_starts, (std::vector<int64_t>{0, 2, 3, 5}));
}

TEST(Packing, ConcatenationTrainsEveryTargetOnce) {
  for (int64_t capacity = 2; capacity < 40; ++capacity) {
    const std::vector<int64_t> lengths = random_lengths(capacity, 50, 3 * capacity);
    const Packing packing = pack_concatenated(lengths, capacity);
    std::vector<int64_t> next_target(lengths.size(), 1);
    for (int64_t row = 0; row < packing.rows(); ++row) {
      int64_t tokens = 0;
      for (const Piece& piece : packing.row(row)) {
        ASSERT_EQ(piece.begin + 1, next_target[piece.sample]);
        next_target[piece.sample] = piece.begin + piece.length;
        tokens += piece.length;
      }
      ASSERT_LE(tokens, capacity);
      ASSERT_GE(tokens, row + 1 < packing.rows() ? capacity - 1 : 1);
    }
    ASSERT_EQ(next_target, lengths);
  }
}

}  // namespace
}  // namespace longhaul

#pragma once

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/simd/tile.hpp"

// One block of a matrix product. The right side is packed into panels, each [depth,kWidth], that stay in the
// second-level cache. The left side streams past them, a tile's rows at a time.
namespace longhaul::kernels::simd {

template <class Isa>
class BlockProduct : Vectors<Isa> {
  using V = Vectors<Isa>;
  using Factors = typename V::Factors;
  using V::kRows, V::kWidth;

 public:
  static void pack(const Matrix& right, float* panels) {
    right.column_step == 1 ? pack_rows(right, panels) : pack_columns(right, panels);
  }

  static void multiply(const Product& block, const float* panels, const Upcoming& next, float* spare) {
    [[maybe_unused]] const typename V::NoDenormals no_denormals;
    const Matrix& left = block.left;
    if (left.column_step == 1) return run<false>(block, left.data, left.row_step, panels, next);
    pack_left(left, spare);
    run<true>(block, spare, left.columns, panels, next);
  }

 private:
  static constexpr int64_t kStretch = 16;  // steps of a sum between prefetches

  // Asks for a matrix in equal parts, so that memory works while the core computes.
  class Prefetcher {
   public:
    Prefetcher(const Matrix& matrix, int64_t parts)
        : run_(matrix.data),
          step_(matrix.column_step == 1 ? matrix.row_step : matrix.column_step),
          length_(matrix.column_step == 1 ? matrix.columns : matrix.rows),
          left_((matrix.column_step == 1 ? matrix.rows : matrix.columns) * divide_up(length_, kLineValues)),
          lines_a_part_(divide_up(left_, parts)) {}

    [[gnu::always_inline]] void fetch_part() {
      for (const int64_t end = std::max<int64_t>(0, left_ - lines_a_part_); left_ > end; --left_) {
        __builtin_prefetch(run_ + at_, 0, 2);
        at_ += kLineValues;
        if (at_ < length_) continue;
        at_ = 0;
        run_ += step_;
      }
    }

   private:
    const float* run_;  // of values that are adjacent in memory
    int64_t step_, length_, left_, lines_a_part_, at_ = 0;
  };

  static Matrix tile_rows(const Matrix& left, int64_t first) {
    return {left.data + first * left.row_step, std::min<int64_t>(kRows, left.rows - first), left.columns, left.row_step,
            1};
  }

  template <bool PackedLeft>
  [[gnu::noinline]] static void run(const Product block, const float* left, int64_t left_step, const float* panels,
                                    const Upcoming& next) {
    const Matrix& out = block.out;
    const int64_t depth = block.left.columns, across = divide_up(out.columns, kWidth);
    const int64_t stretches = std::max<int64_t>(1, depth / kStretch), tiles = divide_up(out.rows, kRows) * across;
    Prefetcher coming_left(next.left, tiles * stretches), coming_right(next.right, tiles * stretches);
    const auto fetch = [&]() __attribute__((always_inline)) {
      coming_left.fetch_part();
      coming_right.fetch_part();
    };
    for (int64_t row = 0; row < out.rows; row += kRows) {
      if constexpr (!PackedLeft) {
        // Only a tile ahead: rows whose distance is a large power of two would evict each other.
        coming_left = {row + kRows < out.rows ? tile_rows(block.left, row + kRows) : tile_rows(next.left, 0),
                       across * stretches};
      }
      const int64_t rows = std::min<int64_t>(kRows, out.rows - row);
      for (int64_t column = 0; column < out.columns; column += kWidth) {
        float* corner = out.data + row * out.row_step + column;
        const Factors in{left + row * left_step,
                         PackedLeft ? 1 : left_step,
                         PackedLeft ? kRows : 1,
                         panels + column * depth,
                         kWidth,
                         depth};
        if (rows == kRows && column + kWidth <= out.columns && depth >= kRows * kStretch) {
          deep_tile(corner, block, in, fetch);
        } else {
          for (int64_t stretch = 0; stretch < stretches; ++stretch) fetch();
          V::product_into(corner, out.row_step, rows, out.columns - column, in, block.scale, block.add);
        }
      }
    }
  }

  // A core stalls on many prefetches at once, so they are spread over the sum. The tile's own rows come last.
  template <class Fetch>
  [[gnu::always_inline]] static void deep_tile(float* corner, const Product& block, Factors in, Fetch fetch) {
    typename V::Floats sums[kRows][V::kAcross] = {};
    for (int64_t to_come = in.depth / kStretch - 1; to_come >= 0; --to_come) {
      fetch();
      if (to_come < kRows) V::prefetch_row(corner + to_come * block.out.row_step);
      V::add_steps(kStretch, in, sums);
    }
    V::add_steps(in.depth % kStretch, in, sums);
    V::finish_sums(sums, V::into(corner, block.out.row_step, block.scale, block.add));
  }

  static void pack_rows(const Matrix right, float* panels) {
    constexpr int64_t kAtOnce = 8;  // rows, so that both reads and writes go in runs
    for (int64_t first = 0; first < right.rows; first += kAtOnce) {
      for (int64_t column = 0; column < right.columns; column += kWidth) {
        for (int64_t row = first; row < std::min(right.rows, first + kAtOnce); ++row) {
          V::copy_padded(right.data + row * right.row_step + column, right.columns - column,
                         panels + column * right.rows + row * kWidth);
        }
      }
    }
  }

  static void pack_columns(const Matrix right, float* panels) {
    for (int64_t first = 0; first < right.columns; first += kWidth) {
      float* panel = panels + first * right.rows;
      const int64_t count = std::min<int64_t>(kWidth, right.columns - first);
      if (count < kWidth) std::memset(panel, 0, right.rows * kWidth * sizeof(float));
      V::transpose(
          count, right.rows, [=](int64_t column) { return right.data + (first + column) * right.column_step; },
          [=](int64_t row) { return panel + row * kWidth; });
    }
  }

  // A transposed left side, to [rows/kRows,depth,kRows].
  static void pack_left(const Matrix left, float* tiles) {
    const int64_t whole = left.rows - left.rows % kRows, depth = left.columns;
    for (int64_t step = 0; step < depth; ++step) {
      const float* from = left.data + step * left.column_step;
      float* to = tiles + step * kRows;
      for (int64_t row = 0; row < whole; row += kRows) std::memcpy(to + row * depth, from + row, kRows * sizeof(float));
      for (int64_t row = whole; row < left.rows; ++row) to[whole * depth + row - whole] = from[row];
    }
  }
};

}  // namespace longhaul::kernels::simd

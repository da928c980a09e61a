#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

// Vectors, and the block of registers in which every product is summed. `Isa` gives the vector types Floats and Ints,
// and a tile's kRows and its vectors kAcross. It must be local to its file, so that the linker shares no code between
// instruction sets.
namespace longhaul::kernels::simd {

constexpr int64_t kLineValues = 16;  // in a cache line

template <class Isa>
struct Vectors {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  static constexpr int kLanes = sizeof(Floats) / sizeof(float), kRows = Isa::kRows;
  static constexpr int kAcross = Isa::kAcross, kWidth = kAcross * kLanes;

  template <class Vector = Floats>
  [[gnu::always_inline]] static Vector load(const void* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  template <class Vector>
  [[gnu::always_inline]] static void store(float* to, Vector vector) {
    std::memcpy(to, &vector, sizeof vector);
  }

  [[gnu::always_inline]] static Floats all(float value) { return value - Floats{}; }
  [[gnu::always_inline]] static Floats larger(Floats a, Floats b) { return a > b ? a : b; }

  // For x < 88, to two units in the last place where the result is not tiny. NaN stays NaN, and exp(0) is 1.
  [[gnu::always_inline]] static Floats exp(Floats x) {
    constexpr float kLog2E = 1.44269504F, kRounder = 12582912 + 127;  // leaves the biased exponent in the low bits
    const Floats shifted = x * kLog2E + kRounder, r = x * kLog2E - (shifted - kRounder);
    const Floats series =
        1.F + r * (0.693146978F + r * (0.240222421F + r * (0.0555073375F + r * (0.00967151305F + r * 0.00132647273F))));
    return x < -80.F ? Floats{} : series * __builtin_bit_cast(Floats, __builtin_bit_cast(Ints, shifted) << 23);
  }

  static void copy(const float* from, int64_t count, float* to) {
    int64_t at = 0;
    for (; at + kLanes <= count; at += kLanes) store(to + at, load(from + at));
    for (; at < count; ++at) to[at] = from[at];
  }

  // Fills a tile's width: `count` values, then zeros.
  [[gnu::always_inline]] static void copy_padded(const float* from, int64_t count, float* to) {
    if (count >= kWidth) {
      for (int at = 0; at < kWidth; at += kLanes) store(to + at, load(from + at));
    } else {
      for (int at = 0; at < kWidth; ++at) to[at] = at < count ? from[at] : 0;
    }
  }

  // to(column)[row] = from(row)[column]
  template <class From, class To>
  static void transpose(int64_t rows, int64_t columns, From from, To to) {
    using Four = float __attribute__((vector_size(16)));
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) {
      const float* in[] = {from(row), from(row + 1), from(row + 2), from(row + 3)};
      int64_t column = 0;
      for (; column + 4 <= columns; column += 4) {
        const Four a = load<Four>(in[0] + column), b = load<Four>(in[1] + column);
        const Four c = load<Four>(in[2] + column), d = load<Four>(in[3] + column);
        const Four ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5),
                   ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
        const Four cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5),
                   cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
        store(to(column) + row, __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
        store(to(column + 1) + row, __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
        store(to(column + 2) + row, __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
        store(to(column + 3) + row, __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
      }
      for (; column < columns; ++column) {
        for (int next = 0; next < 4; ++next) to(column)[row + next] = in[next][column];
      }
    }
    for (; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) to(column)[row] = from(row)[column];
    }
  }

  // The two sides of a tile's product: single values of `left`, and rows of `right` that are kWidth wide.
  struct Factors {
    const float* left;
    int64_t row_step, depth_step;
    const float* right;
    int64_t right_step, depth;
  };

  // Adds the next so many steps of the sum, and moves `in` past them.
  template <int Rows, int Across>
  [[gnu::always_inline]] static void add_steps(int64_t steps, Factors& in, Floats (&sums)[Rows][Across]) {
#pragma GCC unroll 4
    for (int64_t step = 0; step < steps; ++step, in.left += in.depth_step, in.right += in.right_step) {
      Floats right[Across];
#pragma GCC unroll 4
      for (int part = 0; part < Across; ++part) right[part] = load(in.right + part * kLanes);
#pragma GCC unroll 16
      for (int row = 0; row < Rows; ++row) {
        const Floats value = all(in.left[row * in.row_step]);
#pragma GCC unroll 4
        for (int part = 0; part < Across; ++part) sums[row][part] += value * right[part];
      }
    }
  }

  // Calls finish(row, first column, sums) for each vector.
  template <int Rows, int Across, class Finish>
  [[gnu::always_inline]] static void finish_sums(const Floats (&sums)[Rows][Across], Finish finish) {
#pragma GCC unroll 16
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int part = 0; part < Across; ++part) finish(row, part * kLanes, sums[row][part]);
    }
  }

  // The finish by which out = scale * the product, plus what it held if `add`.
  [[gnu::always_inline]] static auto into(float* out, int64_t out_step, float scale, bool add) {
    return [=](int row, int column, Floats sums) {
      float* at = out + row * out_step + column;
      store(at, sums * scale + (add ? load(at) : Floats{}));
    };
  }

  // A whole product of at most kRows rows.
  template <int Across = kAcross, int Rows = kRows, class Finish>
  [[gnu::always_inline]] static void product(int64_t rows, Factors in, Finish finish) {
    if constexpr (Rows > 1) {
      if (rows < Rows) [[unlikely]]
        return product<Across, Rows - 1>(rows, in, finish);
    }
    Floats sums[Rows][Across] = {};
    add_steps(in.depth, in, sums);
    finish_sums(sums, finish);
  }

  // Only the first `columns` of `out` are touched.
  [[gnu::always_inline]] static void product_into(float* out, int64_t out_step, int64_t rows, int64_t columns,
                                                  Factors in, float scale, bool add) {
    if (rows < kRows || columns < kWidth) [[unlikely]]
      return edge_into<kAcross>(out, out_step, rows, columns, in, scale, add);
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) prefetch_row(out + row * out_step);
    product(kRows, in, into(out, out_step, scale, add));
  }

  [[gnu::always_inline]] static void prefetch_row(const float* out) {
#pragma GCC unroll 4
    for (int column = 0; column < kWidth; column += kLineValues) __builtin_prefetch(out + column, 1);
  }

  template <int Across>
  [[gnu::noinline]] static void edge_into(float* out, int64_t out_step, int64_t rows, int64_t columns,
                                          const Factors& in, float scale, bool add) {
    if constexpr (Across > 1) {
      if (columns <= (Across - 1) * kLanes) return edge_into<Across - 1>(out, out_step, rows, columns, in, scale, add);
    }
    float spare[kRows * kWidth];
    const bool whole = columns >= Across * kLanes;
    float* to = whole ? out : spare;
    const int64_t step = whole ? out_step : kWidth;
    for (int64_t row = 0; !whole && add && row < rows; ++row) {
      copy_padded(out + row * out_step, columns, spare + row * kWidth);
    }
    product<Across>(rows, in, into(to, step, scale, add));
    for (int64_t row = 0; !whole && row < rows; ++row) copy(spare + row * kWidth, columns, out + row * out_step);
  }

  // Denormal numbers count as zero while this lives. Many x86 cores take a hundred times as long over them.
  class NoDenormals {
#ifdef __x86_64__
   public:
    NoDenormals() { _mm_setcsr(saved_ | 0x8040U); }
    NoDenormals(const NoDenormals&) = delete;
    ~NoDenormals() { _mm_setcsr(saved_); }

   private:
    unsigned saved_ = _mm_getcsr();
#endif
  };
};

}  // namespace longhaul::kernels::simd

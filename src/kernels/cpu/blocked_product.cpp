#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/threads.hpp"

// The result is cut into stripes of columns, the sum into slabs, and the rows into bands. A thread packs the right side
// of one stripe and slab, then takes band after band. When its own stripes are done, it joins in on the others'.
namespace longhaul::kernels::blocked {
namespace {

using simd::Matrix;

constexpr int64_t kBandRows = 48;
constexpr int64_t kDeepestSlab = 576;
constexpr int64_t kDeepestTransposedSlab = 192;  // which makes stripes wider: each packs a transposed left side anew
constexpr int64_t kDeepestOnlySlab = 320;        // transposed: an expert's weight gradient is passed over once
constexpr int64_t kFewestSharedBands = 4;        // with fewer, threads in one stripe would wait for each other

// About half of the second-level cache. It sets the stripes' width, which changes no sum.
int64_t packed_values() {
  constexpr int64_t kSmallCache = 512 << 10, kValuesInIt = 576 * 120;
  static const int64_t cache = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallCache, 4 * kSmallCache);
  return round_up(kValuesInIt * cache / kSmallCache, 16);
}

// Clipped to the matrix, so perhaps empty.
Matrix part(const Matrix& whole, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  if (row >= whole.rows || column >= whole.columns) return {};
  return {whole.data + row * whole.row_step + column * whole.column_step, std::min(rows, whole.rows - row),
          std::min(columns, whole.columns - column), whole.row_step, whole.column_step};
}

// One of `count` pieces, each of whole runs in memory.
Matrix piece(const Matrix& whole, int64_t index, int64_t count) {
  const bool by_rows = whole.column_step == 1;
  const int64_t size = divide_up(by_rows ? whole.rows : whole.columns, count);
  return by_rows ? part(whole, index * size, size, 0, whole.columns) : part(whole, 0, whole.rows, index * size, size);
}

class SharedProduct {
 public:
  SharedProduct(const simd::Routines& routines, const simd::Product& whole, int64_t workers)
      : routines_(routines), whole_(whole), workers_(workers), bands_(divide_up(whole.out.rows, kBandRows)) {
    const int64_t depth = whole.left.columns, tiles = divide_up(whole.out.columns, routines.tile_columns);
    const bool is_transposed = whole.left.column_step != 1;
    const int64_t deepest = is_transposed && depth > kDeepestOnlySlab ? kDeepestTransposedSlab : kDeepestSlab;
    slab_depth_ = std::min(depth, round_up(divide_up(depth, divide_up(depth, deepest)), 16));
    slabs_ = divide_up(depth, slab_depth_);
    const int64_t widest = packed_values() / (slab_depth_ * routines.tile_columns);
    const int64_t fewest = divide_up(tiles, widest);
    // As many for each thread, where they can be: one that joins another's stripe must pack it too.
    const int64_t wanted = bands_ < kFewestSharedBands || fewest > workers
                               ? round_up(fewest, workers)
                               : std::max(fewest, std::min(workers, divide_up(tiles, 2)));
    stripe_columns_ = divide_up(tiles, wanted) * routines.tile_columns;
    stripes_ = divide_up(whole.out.columns, stripe_columns_);
    taken_ = std::vector<std::atomic<int64_t>>(stripes_);
    slabs_done_ = std::vector<simd::Progress>(stripes_ * bands_);
  }

  void work(int64_t worker) {
    float* memory = simd::scratch(packed_values() + kBandRows * kDeepestOnlySlab);
    const int64_t first = worker * stripes_ / workers_, own_end = (worker + 1) * stripes_ / workers_;
    const int64_t end = bands_ < kFewestSharedBands ? own_end : first + stripes_;
    for (int64_t stripe = first; stripe < end; ++stripe) work_on(stripe % stripes_, memory, memory + packed_values());
  }

 private:
  // A unit is one band of one slab. They are taken in order, and one ahead, so that it can be prefetched.
  void work_on(int64_t stripe, float* panels, float* spare) {
    const int64_t units = slabs_ * bands_;
    int64_t packed = -1;
    for (int64_t unit = taken_[stripe]++, next = 0; unit < units; unit = next) {
      next = taken_[stripe]++;
      const int64_t slab = unit / bands_, band = unit % bands_;
      const simd::Product block{
          part(whole_.out, band * kBandRows, kBandRows, stripe * stripe_columns_, stripe_columns_), left_of(unit),
          right_of(stripe, slab), whole_.scale, whole_.add || slab > 0};
      if (std::exchange(packed, slab) != slab) routines_.pack(block.right, panels);
      const Matrix next_right = slab + 1 < slabs_ ? right_of(stripe, slab + 1) : right_of(stripe + 1, 0);
      simd::Progress& done = slabs_done_[stripe * bands_ + band];
      done.wait_for(slab);
      routines_.multiply(block, panels, {left_of(next % units), piece(next_right, band, bands_)}, spare);
      done.reach(slab + 1);
    }
  }

  Matrix left_of(int64_t unit) const {
    return part(whole_.left, unit % bands_ * kBandRows, kBandRows, unit / bands_ * slab_depth_, slab_depth_);
  }

  Matrix right_of(int64_t stripe, int64_t slab) const {
    return part(whole_.right, slab * slab_depth_, slab_depth_, stripe * stripe_columns_, stripe_columns_);
  }

  const simd::Routines& routines_;
  const simd::Product& whole_;
  int64_t workers_, bands_, slab_depth_ = 0, slabs_ = 0, stripe_columns_ = 0, stripes_ = 0;
  std::vector<std::atomic<int64_t>> taken_;  // units of each stripe
  std::vector<simd::Progress> slabs_done_;   // of each stripe and band
};

}  // namespace

void multiply(const simd::Routines& routines, const simd::Product& product) {
  const Matrix& out = product.out;
  const int64_t workers = threads::worthwhile(static_cast<double>(out.rows * out.columns * product.left.columns));
  SharedProduct shared(routines, product, workers);
  threads::run(workers, [&](int64_t worker) { shared.work(worker); });
}

}  // namespace longhaul::kernels::blocked

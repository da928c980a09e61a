#pragma once

#include <algorithm>
#include <cstdint>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/box.hpp"
#include "longhaul/cluster/cluster.hpp"

#include "data/in_parallel.hpp"

namespace longhaul::weights {

// Calls work(piece) for pieces of whole rows of a box, on all threads. Each begins a multiple of `rows_at_once` into
// it, and with 1 is not divided by a further call.
template <class Work>
void by_rows(const Box& box, int64_t rows_at_once, const Work& work) {
  constexpr int64_t kValuesPerTask = 1 << 16;
  static const int threads = cluster::threads_when_alone();
  if (box.size() == 0) return;
  const int64_t rows = round_up(divide_up(kValuesPerTask, box.columns), rows_at_once);
  data::in_parallel(divide_up(box.rows, rows), threads, [&](size_t task) {
    work(intersect(box, {box.row + static_cast<int64_t>(task) * rows, rows, box.column, box.columns}));
    return true;
  });
}

}  // namespace longhaul::weights

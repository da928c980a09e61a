#include <ATen/Parallel.h>

#include <algorithm>

#include "kernels/cpu/loops.hpp"

namespace longhaul::kernels::loops {

void in_parallel(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kValuesPerThread = 16384;
  at::parallel_for(0, count, std::max<int64_t>(1, kValuesPerThread / std::max<int64_t>(1, cost)), body);
}

void use_threads(int threads) { at::set_num_threads(threads); }

}  // namespace longhaul::kernels::loops

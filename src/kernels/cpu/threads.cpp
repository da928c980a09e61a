#include "kernels/cpu/threads.hpp"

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

namespace longhaul::kernels::threads {

int64_t worthwhile(double products) {
  constexpr double kProductsPerThread = 1 << 19;
  return static_cast<int64_t>(std::clamp<double>(products / kProductsPerThread, 1, at::get_num_threads()));
}

void run(int64_t count, const std::function<void(int64_t worker)>& body) {
  at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) body(worker);
  });
}

}  // namespace longhaul::kernels::threads

#include "kernels/cuda/launch.cuh"
#include "kernels/dropout_mask.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// A thread takes one pack, which lies within one token.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) dropout_kernel(const DropValues job) {
  const int64_t index = item_index() * N;
  if (index >= job.tokens * job.channels) return;
  Floats<N> values = load<T, N>(job.input, index), sums{};
  if (job.add) sums = load<T, N>(job.output, index);
  const int64_t token = index / job.channels;
  const uint64_t row_key = dropout_row_key(job.token_keys[token], job.key);
  const auto column = static_cast<uint32_t>(job.first_column + index - token * job.channels);
  for (int i = 0; i < N; ++i) {
    if (!dropout_keeps(row_key, column + i, job.threshold)) values[i] = 0;
    if (job.add) values[i] += sums[i];
  }
  store<T, N>(job.output, index, values);
}

}  // namespace

void enqueue(const Queue& queue, const DropValues& job) {
  with_packs(job.element, {job.input, job.output}, {job.channels}, [&]<class T, int N>() {
    launch_over(queue, "dropout", dropout_kernel<T, N>, job.tokens * job.channels / N, job);
  });
}

}  // namespace longhaul::kernels::nvidia

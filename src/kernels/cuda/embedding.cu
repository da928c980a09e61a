#include "kernels/cuda/launch.cuh"

namespace longhaul::kernels::nvidia {
namespace {

// The first position after `begin` that holds another row.
__device__ __forceinline__ int64_t end_of_run(const EmbeddingBackward& job, int64_t begin, int64_t row) {
  int64_t low = begin + 1, high = job.tokens;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (job.sorted_rows[middle] == row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A thread takes one pack at one sorted position. The first of a run of equal rows sums the run, so no two threads
// write to the same place. Without a least count of resident blocks, the compiler spills registers for Blackwell.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads, 4) embedding_backward_kernel(const EmbeddingBackward job) {
  const int64_t index = item_index() * N;
  const int64_t begin = index / job.channels, channel = index - begin * job.channels;
  if (begin >= job.tokens) return;
  const int64_t row = job.sorted_rows[begin];
  if (row < 0 || row >= job.vocabulary || (begin > 0 && job.sorted_rows[begin - 1] == row)) return;

  const int64_t end = end_of_run(job, begin, row);
  Floats<N> sum = load<float, N>(job.grad_table, row * job.channels + channel);
#pragma unroll 8
  for (int64_t position = begin; position < end; ++position) {
    const Floats<N> grad = load<T, N>(job.grad, job.sorted_tokens[position] * job.channels + channel);
    for (int i = 0; i < N; ++i) sum[i] += grad[i];
  }
  store<float, N>(job.grad_table, row * job.channels + channel, sum);
}

}  // namespace

void enqueue(const Queue& queue, const EmbeddingBackward& job) {
  with_packs(job.element, {job.grad, job.grad_table}, {job.channels}, [&]<class T, int N>() {
    launch_over(queue, "embedding_backward", embedding_backward_kernel<T, N>, job.tokens * job.channels / N, job);
  });
}

}  // namespace longhaul::kernels::nvidia

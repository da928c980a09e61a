#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rms.cuh"

// A block works on one token at a time. Each thread owns up to kOwned of its channels, in packs a warp apart: at
// constant offsets, which need no registers.
namespace longhaul::kernels::nvidia {
namespace {

constexpr int kOwned = kMostChannels / kMostThreads;

// Calls visit(slot, channel) for each of this thread's packs. Unrolled, so that arrays of slots stay in registers.
template <int N, class Visit>
__device__ __forceinline__ void for_each_owned(int channels, Visit visit) {
  const int first = threadIdx.x / kWarp * kWarp * kOwned + threadIdx.x % kWarp * N;
#pragma unroll
  for (int slot = 0; slot < kOwned / N; ++slot) {
    const int channel = first + slot * kWarp * N;
    if (channel < channels) visit(slot, channel);
  }
}

template <class T, int N>
__global__ void __launch_bounds__(kMostThreads) add_rms_norm_kernel(const AddRmsNorm job) {
  const int64_t row = int64_t{blockIdx.x} * job.channels;
  Floats<N> sums[kOwned / N] = {};
  float squares = 0;
  for_each_owned<N>(job.channels, [&](int slot, int channel) {
    Floats<N>& sum = sums[slot];
    if (job.branch == nullptr) {
      sum = load<T, N>(job.input, row + channel);
    } else {
      const Floats<N> input = load<T, N>(job.input, row + channel), branch = load<T, N>(job.branch, row + channel);
      for (int i = 0; i < N; ++i) sum[i] = rounded<T>(input[i] + branch[i]);
      store<T, N>(job.sum, row + channel, sum);
    }
    for (int i = 0; i < N; ++i) squares += sum[i] * sum[i];
  });
  const float scale = inverse_rms(reduce_block(squares, Sum{}), job.channels, job.epsilon);
  for_each_owned<N>(job.channels, [&](int slot, int channel) {
    Floats<N> normed = load_gain<T, N>(job.weight, channel, job.weight_offset);
    for (int i = 0; i < N; ++i) normed[i] *= sums[slot][i] * scale;
    store<T, N>(job.normed, row + channel, normed);
  });
}

// The registers hold the block's share of the weight's gradient, so the second pass reads its row again, from cache.
template <class T, int N>
__global__ void __launch_bounds__(kMostThreads, 1)
    rms_norm_backward_kernel(const RmsNormBackward job, float* of_block) {
  Floats<N> grad_weight[kOwned / N] = {};
  for (int64_t token = blockIdx.x; token < job.tokens; token += gridDim.x) {
    const int64_t row = token * job.channels;
    float squares = 0, dot = 0;
    for_each_owned<N>(job.channels, [&](int, int channel) {
      const Floats<N> sum = load<T, N>(job.sum, row + channel), grad = load<T, N>(job.grad_normed, row + channel);
      const Floats<N> weight = load_gain<T, N>(job.weight, channel, job.weight_offset);
      for (int i = 0; i < N; ++i) {
        squares += sum[i] * sum[i];
        dot += grad[i] * weight[i] * sum[i];
      }
    });
    const RmsGradient gradient(reduce_block(Floats<2>{{squares, dot}}, Sum{}), job.channels, job.epsilon);
    for_each_owned<N>(job.channels, [&](int slot, int channel) {
      Floats<N> grad_sum{};
      if (job.grad_residual != nullptr) grad_sum = load<T, N>(job.grad_residual, row + channel);
      const Floats<N> sum = load<T, N>(job.sum, row + channel), grad = load<T, N>(job.grad_normed, row + channel);
      const Floats<N> weight = load_gain<T, N>(job.weight, channel, job.weight_offset);
      for (int i = 0; i < N; ++i) {
        grad_sum[i] += gradient.of_input(grad[i], sum[i], weight[i]);
        grad_weight[slot][i] += gradient.of_weight(grad[i], sum[i]);
      }
      store<T, N>(job.grad_sum, row + channel, grad_sum);
    });
  }
  if (of_block == nullptr) return;
  for_each_owned<N>(job.channels, [&](int slot, int channel) {
    store<float, N>(of_block, int64_t{blockIdx.x} * job.channels + channel, grad_weight[slot]);
  });
}

int threads_for_row(int channels) { return threads_for(divide_up(channels, kOwned), kMostThreads); }

}  // namespace

void enqueue(const Queue& queue, const AddRmsNorm& job) {
  with_packs(job.element, {job.input, job.branch, job.weight, job.sum, job.normed}, {job.channels},
             [&]<class T, int N>() {
               launch(queue, "add_rms_norm", add_rms_norm_kernel<T, N>, job.tokens, threads_for_row(job.channels), job);
             });
}

void enqueue(const Queue& queue, const RmsNormBackward& job) {
  if (job.tokens == 0) return;
  const int threads = threads_for_row(job.channels);
  const int64_t blocks = resident_blocks(queue, threads, kMostThreads, job.tokens);
  float* of_block = job.grad_weight == nullptr ? nullptr : scratch<float>(queue, blocks * job.channels);
  with_packs(job.element, {job.grad_normed, job.grad_residual, job.sum, job.weight, job.grad_sum}, {job.channels},
             [&]<class T, int N>() {
               launch(queue, "rms_norm_backward", rms_norm_backward_kernel<T, N>, blocks, threads, job, of_block);
             });
  if (of_block != nullptr) add_rows(queue, of_block, blocks, job.channels, job.grad_weight);
}

}  // namespace longhaul::kernels::nvidia

#include <cuda_fp8.h>

#include "kernels/cuda/fp8_jobs.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/fp8_scale.hpp"

// A block reads its values twice: for their largest magnitudes, and then to cast them.
namespace longhaul::kernels::nvidia {
namespace {

// Of a transposed source, a block takes kPacks packs of each line, and a thread casts kRun values of a row at once.
constexpr int kPacks = 4, kRun = 8, kTransposingThreads = 512;

struct Larger {
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const { return a > b ? a : b; }
};

__device__ __forceinline__ uint32_t with_magnitude(uint32_t largest, float value) {
  return Larger{}(largest, __float_as_uint(value) & kMagnitudeBits);
}

__device__ __forceinline__ float scale_for(const ToFp8& job, uint32_t largest) {
  return __uint_as_float(fp8_scale_bits(largest, job.e5m2 ? kE5m2Exponent : kE4m3Exponent));
}

// N values of the source's line, or the zeros of the padding.
template <class T, int N>
__device__ __forceinline__ Floats<N> load_or_zeros(const ToFp8& job, bool is_inside, int64_t line, int64_t place) {
  return is_inside ? load<T, N>(job.source.data, line * job.source.stride + place) : Floats<N>{};
}

// The cast itself clamps.
template <int N>
__device__ __forceinline__ void store_fp8(const ToFp8& job, int64_t row, int64_t column, const Floats<N>& values,
                                          float factor) {
  const auto pair = [&](float first, float second) {
    const float2 both{first * factor, second * factor};
    return job.e5m2 ? __nv_cvt_float2_to_fp8x2(both, __NV_SATFINITE, __NV_E5M2)
                    : __nv_cvt_float2_to_fp8x2(both, __NV_SATFINITE, __NV_E4M3);
  };
  uint8_t* target = job.values + row * job.padded_columns + column;
  if constexpr (N == 1) {
    *target = static_cast<uint8_t>(pair(values[0], 0));
  } else {
    Pack<uint32_t, N / 4> pack;
    for (int i = 0; i < N / 4; ++i) {
      pack.at[i] = pair(values[4 * i], values[4 * i + 1]) | uint32_t{pair(values[4 * i + 2], values[4 * i + 3])} << 16U;
    }
    *reinterpret_cast<Pack<uint32_t, N / 4>*>(target) = pack;
  }
}

// A block takes one row.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) to_fp8_kernel(const ToFp8 job) {
  const int64_t row = blockIdx.x, first = int64_t{threadIdx.x} * N, step = int64_t{blockDim.x} * N;
  const int64_t columns = row < job.rows ? job.columns : 0;
  uint32_t largest = 0;
#pragma unroll 2
  for (int64_t column = first; column < columns; column += step) {
    const Floats<N> values = load<T, N>(job.source.data, row * job.source.stride + column);
    for (int i = 0; i < N; ++i) largest = with_magnitude(largest, values[i]);
  }
  const float scale = scale_for(job, reduce_block(largest, Larger{})), factor = 1 / scale;
  if (threadIdx.x == 0) job.scales[row] = scale;
#pragma unroll 2
  for (int64_t column = first; column < job.padded_columns; column += step) {
    store_fp8(job, row, column, load_or_zeros<T, N>(job, column < columns, row, column), factor);
  }
}

// A thread has N rows, which lie side by side in the source, and shares their columns with every kPacks-th thread.
template <class T, int N>
__global__ void __launch_bounds__(kTransposingThreads) transpose_to_fp8_kernel(const ToFp8 job) {
  __shared__ uint32_t of_warp[kTransposingThreads / kWarp][kPacks][N];
  const unsigned pack = threadIdx.x % kPacks, sharer = threadIdx.x / kPacks, sharers = blockDim.x / kPacks;
  const int64_t row = (int64_t{blockIdx.x} * kPacks + pack) * N, columns = row < job.rows ? job.columns : 0;
  uint32_t largest[N] = {};
#pragma unroll 8
  for (int64_t column = sharer; column < columns; column += sharers) {
    const Floats<N> values = load<T, N>(job.source.data, column * job.source.stride + row);
    for (int i = 0; i < N; ++i) largest[i] = with_magnitude(largest[i], values[i]);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    largest[i] = reduce_lanes(largest[i], Larger{}, kPacks, kWarp);
    if (threadIdx.x % kWarp < kPacks) of_warp[threadIdx.x / kWarp][pack][i] = largest[i];
  }
  __syncthreads();
  if (row >= job.padded_rows) return;
  Floats<N> factors;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp)
      largest[i] = Larger{}(largest[i], of_warp[warp][pack][i]);
    const float scale = scale_for(job, largest[i]);
    if (sharer == 0) job.scales[row + i] = scale;
    factors[i] = 1 / scale;
  }
  for (int64_t column = int64_t{sharer} * kRun; column < job.padded_columns; column += int64_t{sharers} * kRun) {
    Floats<kRun> runs[N];
#pragma unroll
    for (int place = 0; place < kRun; ++place) {
      const Floats<N> values = load_or_zeros<T, N>(job, column + place < columns, column + place, row);
      for (int i = 0; i < N; ++i) runs[i][place] = values[i];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) store_fp8(job, row + i, column, runs[i], factors[i]);
  }
}

}  // namespace

void enqueue(const Queue& queue, const ToFp8& job) {
  if (job.transposed) {
    with_packs(job.element, {job.source.data}, {job.source.stride, job.rows, job.padded_rows}, [&]<class T, int N>() {
      launch(queue, "to_fp8", transpose_to_fp8_kernel<T, N>, divide_up(job.padded_rows, int64_t{kPacks} * N),
             threads_for(job.padded_columns / kRun * kPacks, kTransposingThreads), job);
    });
  } else {
    with_packs(job.element, {job.source.data}, {job.source.stride, job.columns}, [&]<class T, int N>() {
      launch(queue, "to_fp8", to_fp8_kernel<T, N>, job.padded_rows, threads_for(job.padded_columns / N, kBlockThreads),
             job);
    });
  }
}

}  // namespace longhaul::kernels::nvidia

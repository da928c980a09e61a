#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/pack.cuh"

// Reductions in a fixed order. Every thread of the warp or block must call them, and every one receives the result.
namespace longhaul::kernels::nvidia {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;

struct Sum {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return a + b;
  }
  __device__ Floats<2> operator()(Floats<2> a, Floats<2> b) const { return {{a[0] + b[0], a[1] + b[1]}}; }
};

struct Greatest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Least {
  __device__ int64_t operator()(int64_t a, int64_t b) const { return a < b ? a : b; }
};

template <class V>
__device__ __forceinline__ V from_partner(V value, int lane_bit) {
  return __shfl_xor_sync(0xffffffffU, value, lane_bit);
}

__device__ __forceinline__ Floats<2> from_partner(Floats<2> value, int lane_bit) {
  return {{from_partner(value[0], lane_bit), from_partner(value[1], lane_bit)}};
}

// Over the lanes whose numbers differ only in the bits from `first_bit` up to, but without, `end_bit`.
template <class V, class Combine>
__device__ __forceinline__ V reduce_lanes(V value, Combine combine, int first_bit, int end_bit) {
  for (int bit = first_bit; bit < end_bit; bit *= 2) value = combine(value, from_partner(value, bit));
  return value;
}

// The block is made of whole warps.
template <class V, class Combine>
__device__ __forceinline__ V reduce_block(V value, Combine combine) {
  __shared__ V of_warp[kMostThreads / kWarp];
  value = reduce_lanes(value, combine, 1, kWarp);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();  // the next call writes of_warp again
  return value;
}

}  // namespace longhaul::kernels::nvidia

#pragma once

#include <cuda_runtime.h>

namespace longhaul::kernels::nvidia {

// Below -87 the divisor passes 2^126 or is infinite, and the quotient is 0 either way.
__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.0F, 1.0F + __expf(-x)); }

__device__ __forceinline__ float silu(float x) { return x * sigmoid(x); }

__device__ __forceinline__ float silu_slope(float x) {
  const float share = sigmoid(x);
  return share * (1 + x * (1 - share));
}

}  // namespace longhaul::kernels::nvidia

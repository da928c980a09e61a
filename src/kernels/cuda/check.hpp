#pragma once

#include <cuda_runtime.h>

#include "longhaul/base/error.hpp"

namespace longhaul::kernels::nvidia {

inline void check(cudaError_t status, const char* operation) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or LibTorch would blame its own next launch
  fail("CUDA failed in ", operation, ": ", cudaGetErrorString(status));
}

}  // namespace longhaul::kernels::nvidia

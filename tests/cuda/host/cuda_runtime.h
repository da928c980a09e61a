#pragma once

// Stands in for CUDA's header of this name, so that a C++ compiler can build the kernels and the host can run them.
// The inline namespace keeps these apart from the real runtime, which a CUDA build links too.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <source_location>
#include <string>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local  // one block runs at a time
#define CUDART_VERSION 13000

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's
inline namespace cuda_on_host {

// The language.

struct dim3 {
  constexpr dim3(unsigned width = 1) : x(width) {}
  unsigned x;
};

inline thread_local constinit dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads(std::source_location where = std::source_location::current());
uint64_t exchange_in_warp(unsigned mask, uint64_t bits, int lane_bits, std::source_location where);

template <class V>
V __shfl_xor_sync(unsigned mask, V value, int lane_bits, std::source_location where = std::source_location::current()) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = exchange_in_warp(mask, bits, lane_bits, where);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return std::abs(b) > 0x1p126F ? 0.0F * a : a / b; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float fast_exp(float x) { return std::exp2(x * 1.442695041F); }  // loses digits as the GPU's does
#define __expf fast_exp                                                 // the C library has taken the name

// The runtime.

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorNotReady,
  cudaErrorLaunchFailure,
  cudaErrorStubLibrary,
  cudaErrorUnknown
};
constexpr unsigned cudaEventDefault = 0, cudaEventDisableTiming = 2, cudaHostAllocDefault = 0;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

struct cudaDeviceProp {
  const char* name;
  int major, minor, multiProcessorCount;
  size_t totalGlobalMem;
  struct {
    char bytes[16];
  } uuid;
};

// Runs to the end before it returns. Fails on a barrier or a shuffle that some of its threads miss.
cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return run_grid(*config, [&] { kernel(arguments...); });
}

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index);
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);

// What the runtime reports; a test sets it.
struct Machine {
  int driver_version = CUDART_VERSION;
  std::vector<cudaDeviceProp> gpus;
  cudaError_t start_failure = cudaSuccess;
  size_t pinnable_bytes = SIZE_MAX, pinned_bytes = 0;
  int pinnings = 0;
  int64_t events_recorded = 0, events_reached = 0;
  std::string launch_failure;
};
Machine& machine();

}  // namespace cuda_on_host
// NOLINTEND(readability-identifier-naming)

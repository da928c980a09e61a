#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cuda/check.hpp"
#include "kernels/cuda/launches.hpp"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

// The host's side of a launch.
namespace longhaul::kernels::nvidia {

// For kernels whose threads work alone.
constexpr int kBlockThreads = 256;

// Whole warps for this many items, as far as `most` threads go.
inline int threads_for(int64_t items, int most) {
  return static_cast<int>(std::clamp<int64_t>(round_up(items, kWarp), kWarp, most));
}

// As many blocks as the GPU runs at once, at `threads_each` for each multiprocessor, if there is work for them.
inline int64_t resident_blocks(const Queue& queue, int threads, int threads_each, int64_t wanted) {
  return std::min<int64_t>(wanted, int64_t{queue.multiprocessors} * (threads_each / threads));
}

template <class T>
T* scratch(const Queue& queue, int64_t count) {
  return static_cast<T*>(queue.scratch(count * static_cast<int64_t>(sizeof(T))));
}

// Not <<<>>>, so that a C++ compiler can build these sources for the tests.
template <class... Parameters, class... Arguments>
void launch(const Queue& queue, const char* name, void (*kernel)(Parameters...), int64_t blocks, int threads,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int>::max()) fail(name, " needs ", blocks, " blocks, more than a grid holds");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(threads));
  config.stream = static_cast<cudaStream_t>(queue.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

// One thread for each item; see item_index().
template <class Kernel, class... Arguments>
void launch_over(const Queue& queue, const char* name, Kernel kernel, int64_t items, const Arguments&... arguments) {
  const int threads = threads_for(items, kBlockThreads);
  launch(queue, name, kernel, divide_up(items, threads), threads, arguments...);
}

inline bool aligned(std::initializer_list<const void*> pointers) {
  return std::all_of(pointers.begin(), pointers.end(),
                     [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % kPackBytes == 0; });
}

// Calls action<T>().
template <class Action>
void with_type(Element element, const Action& action) {
  if (element == Element::bfloat16) {
    action.template operator()<__nv_bfloat16>();
  } else {
    action.template operator()<float>();
  }
}

// Calls action<T, N>(), where N values fill 16 bytes if all the pointers and lengths allow it, and N is 1 otherwise.
template <class Action>
void with_packs(Element element, std::initializer_list<const void*> pointers, std::initializer_list<int64_t> lengths,
                const Action& action) {
  with_type(element, [&]<class T>() {
    const auto whole = [](int64_t length) { return length % kPackSize<T> == 0; };
    if (aligned(pointers) && std::all_of(lengths.begin(), lengths.end(), whole)) {
      action.template operator()<T, kPackSize<T>>();
    } else {
      action.template operator()<T, 1>();
    }
  });
}

// total [columns] += the sum of parts [rows,columns] over its rows, in a fixed order.
void add_rows(const Queue& queue, const float* parts, int64_t rows, int columns, float* total);

}  // namespace longhaul::kernels::nvidia

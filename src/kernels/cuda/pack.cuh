#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

// Memory is read and written in packs of N values of type T. Arithmetic is in float32.
namespace longhaul::kernels::nvidia {

constexpr int kPackBytes = 16;

template <class T>
constexpr int kPackSize = kPackBytes / sizeof(T);

template <int N>
struct Floats {
  float at[N];

  __device__ float& operator[](int i) { return at[i]; }
  __device__ float operator[](int i) const { return at[i]; }
};

// The alignment is what lets the compiler move it with one instruction for each 16 bytes.
template <class Word, int N>
struct alignas(N * sizeof(Word) < kPackBytes ? N * sizeof(Word) : kPackBytes) Pack {
  Word at[N];
};

template <class T, int N>
__device__ __forceinline__ Floats<N> load(const void* base, int64_t index) {
  const T* source = static_cast<const T*>(base) + index;
  Floats<N> values;
  if constexpr (std::is_same_v<T, float>) {
    const auto pack = *reinterpret_cast<const Pack<float, N>*>(source);
    for (int i = 0; i < N; ++i) values[i] = pack.at[i];
  } else if constexpr (N == 1) {
    values[0] = __bfloat162float(*source);
  } else {
    const auto pack = *reinterpret_cast<const Pack<uint32_t, N / 2>*>(source);
    for (int i = 0; i < N / 2; ++i) {
      values[2 * i] = __uint_as_float(pack.at[i] << 16);
      values[2 * i + 1] = __uint_as_float(pack.at[i] & 0xffff0000U);
    }
  }
  return values;
}

template <class T, int N>
__device__ __forceinline__ void store(void* base, int64_t index, const Floats<N>& values) {
  T* target = static_cast<T*>(base) + index;
  if constexpr (std::is_same_v<T, float>) {
    Pack<float, N> pack;
    for (int i = 0; i < N; ++i) pack.at[i] = values[i];
    *reinterpret_cast<Pack<float, N>*>(target) = pack;
  } else if constexpr (N == 1) {
    *target = __float2bfloat16_rn(values[0]);
  } else {
    Pack<uint32_t, N / 2> pack;
    for (int i = 0; i < N / 2; ++i) {
      const __nv_bfloat162 pair = __floats2bfloat162_rn(values[2 * i], values[2 * i + 1]);
      memcpy(&pack.at[i], &pair, sizeof(uint32_t));
    }
    *reinterpret_cast<Pack<uint32_t, N / 2>*>(target) = pack;
  }
}

// The value that a store and a load would leave.
template <class T>
__device__ __forceinline__ float rounded(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return __bfloat162float(__float2bfloat16_rn(value));
  }
}

// This thread's number in the grid.
__device__ __forceinline__ int64_t item_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// Shares `count` values at any address among `threads` threads, at least a pack's size: single values up to the first
// 16-byte boundary, then whole packs, then single values. Calls visit(index, size) in ascending order of index, with
// the size as a std::integral_constant.
template <class T, class Visit>
__device__ __forceinline__ void for_each_pack(const T* values, int64_t count, int64_t thread, int64_t threads,
                                              Visit visit) {
  constexpr int N = kPackSize<T>;
  const auto to_boundary = static_cast<int64_t>((0 - reinterpret_cast<uintptr_t>(values)) % kPackBytes / sizeof(T));
  const int64_t begin = to_boundary < count ? to_boundary : count;
  const int64_t end = count - (count - begin) % N;
  if (thread < begin) visit(thread, std::integral_constant<int, 1>{});
#pragma unroll 2
  for (int64_t index = begin + thread * N; index < end; index += threads * N) {
    visit(index, std::integral_constant<int, N>{});
  }
  if (end + thread < count) visit(end + thread, std::integral_constant<int, 1>{});
}

}  // namespace longhaul::kernels::nvidia

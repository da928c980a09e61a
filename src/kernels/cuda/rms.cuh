#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/pack.cuh"

// RMSNorm's arithmetic, for a token and for a head.
namespace longhaul::kernels::nvidia {

__device__ __forceinline__ float inverse_rms(float squares, int channels, float epsilon) {
  return rsqrtf(squares / channels + epsilon);
}

// What a norm multiplies by.
template <class T, int N>
__device__ __forceinline__ Floats<N> load_gain(const void* weight, int channel, float offset) {
  Floats<N> gain = load<T, N>(weight, channel);
  for (int i = 0; i < N; ++i) gain[i] += offset;
  return gain;
}

class RmsGradient {
 public:
  // `sums` are those of input * input and of grad * weight * input over the channels.
  __device__ RmsGradient(Floats<2> sums, int channels, float epsilon)
      : scale_(inverse_rms(sums[0], channels, epsilon)), projection_(sums[1] / channels * scale_ * scale_) {}

  __device__ float of_input(float grad, float input, float weight) const {
    return (grad * weight - input * projection_) * scale_;
  }
  __device__ float of_weight(float grad, float input) const { return grad * input * scale_; }

 private:
  float scale_, projection_;
};

}  // namespace longhaul::kernels::nvidia

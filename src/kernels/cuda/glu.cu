#include "kernels/clamped_gate.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/silu.cuh"
#include "kernels/gelu.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// One pack of `hidden`, at `index` in the row of `token`. Both directions share the expression for it, so they agree
// bit for bit. Going backward, it returns its part of the gradient of `weight`.
template <class T, int N, bool kBackward>
__device__ __forceinline__ float gate_pack(const Glu& job, int64_t token, int64_t index, float weight) {
  const int64_t gate_index = index + token * job.width, up_index = gate_index + job.width;
  const Floats<N> gate = load<T, N>(job.gate_up, gate_index), up = load<T, N>(job.gate_up, up_index);
  Floats<N> given{}, hidden, grad_gate, grad_up;
  if constexpr (kBackward) given = load<T, N>(job.hidden, index);
  const float linear = job.clamped ? static_cast<float>(kClampedSlope) : 1.0F;  // the sigmoid's argument, but for GELU
  float grad_weight = 0;
  for (int i = 0; i < N; ++i) {
    const float input = job.clamped ? clamped_gate(gate[i]) : gate[i], value = job.clamped ? clamped_up(up[i]) : up[i];
    const float open = sigmoid(job.gelu ? gelu_argument(input) : linear * input), active = input * open;
    const float slope = job.gelu ? gelu_argument_slope(input) : linear;
    const float unweighted = active * value, grad = given[i] * weight;
    hidden[i] = unweighted * weight;
    grad_weight += given[i] * unweighted;
    grad_gate[i] = job.clamped && is_gate_clamped(gate[i]) ? 0 : grad * value * (open + active * slope * (1 - open));
    grad_up[i] = job.clamped && is_up_clamped(up[i]) ? 0 : grad * active;
  }
  store<T, N>(job.hidden, index, hidden);
  if constexpr (kBackward) {
    store<T, N>(job.gate_up, gate_index, grad_gate);
    store<T, N>(job.gate_up, up_index, grad_up);
  }
  return grad_weight;
}

// A thread takes one pack.
template <class T, int N, bool kBackward>
__global__ void __launch_bounds__(kBlockThreads) glu_kernel(const Glu job) {
  const int64_t index = item_index() * N;
  if (index >= job.tokens * job.width) return;
  const int64_t token = index / job.width;
  gate_pack<T, N, kBackward>(job, token, index, job.weights != nullptr ? job.weights[token] : 1.0F);
}

// A warp takes one token, so that it can sum the weight's gradient.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) weighted_glu_backward_kernel(const Glu job) {
  const int64_t token = item_index() / kWarp, lane = threadIdx.x % kWarp;
  if (token >= job.tokens) return;
  const float weight = job.weights[token];
  float sum = 0;
  for (int64_t column = lane * N; column < job.width; column += kWarp * N) {
    sum += gate_pack<T, N, true>(job, token, token * job.width + column, weight);
  }
  sum = reduce_lanes(sum, Sum{}, 1, kWarp);
  if (lane == 0) job.grad_weights[token] = sum;
}

}  // namespace

void enqueue(const Queue& queue, const Glu& job) {
  with_packs(job.element, {job.gate_up, job.hidden}, {job.width}, [&]<class T, int N>() {
    if (job.grad_weights != nullptr) {
      launch_over(queue, "weighted_glu_backward", weighted_glu_backward_kernel<T, N>, job.tokens * kWarp, job);
    } else {
      launch_over(queue, "glu", job.backward ? glu_kernel<T, N, true> : glu_kernel<T, N, false>,
                  job.tokens * job.width / N, job);
    }
  });
}

}  // namespace longhaul::kernels::nvidia

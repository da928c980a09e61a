#include "kernels/cuda/launch.cuh"

namespace longhaul::kernels::nvidia {
namespace {

// Below -87 the divisor passes 2^126 or is infinite, and the quotient is 0 either way.
__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.0F, 1.0F + __expf(-x)); }

// A thread takes one pack of `hidden`. Both directions share the expression for it, so they agree bit for bit.
template <class T, int N, bool kBackward>
__global__ void __launch_bounds__(kBlockThreads) swiglu_kernel(const Swiglu job) {
  const int64_t index = item_index() * N;
  if (index >= job.tokens * job.width) return;
  const int64_t gate_index = index + index / job.width * job.width, up_index = gate_index + job.width;
  const Floats<N> gate = load<T, N>(job.gate_up, gate_index), up = load<T, N>(job.gate_up, up_index);
  Floats<N> grad{}, hidden, grad_gate, grad_up;
  if constexpr (kBackward) grad = load<T, N>(job.hidden, index);
  for (int i = 0; i < N; ++i) {
    const float open = sigmoid(gate[i]), silu = gate[i] * open;
    hidden[i] = silu * up[i];
    grad_gate[i] = grad[i] * up[i] * (open + silu * (1 - open));
    grad_up[i] = grad[i] * silu;
  }
  store<T, N>(job.hidden, index, hidden);
  if constexpr (kBackward) {
    store<T, N>(job.gate_up, gate_index, grad_gate);
    store<T, N>(job.gate_up, up_index, grad_up);
  }
}

}  // namespace

void enqueue(const Queue& queue, const Swiglu& job) {
  with_packs(job.element, {job.gate_up, job.hidden}, {job.width}, [&]<class T, int N>() {
    launch_over(queue, "swiglu", job.backward ? swiglu_kernel<T, N, true> : swiglu_kernel<T, N, false>,
                job.tokens * job.width / N, job);
  });
}

}  // namespace longhaul::kernels::nvidia

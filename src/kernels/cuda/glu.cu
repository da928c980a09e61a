#include "kernels/clamped_gate.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/silu.cuh"
#include "kernels/gelu.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// A thread takes one pack of `hidden`. Both directions share the expression for it, so they agree bit for bit.
template <class T, int N, bool kBackward>
__global__ void __launch_bounds__(kBlockThreads) glu_kernel(const Glu job) {
  const int64_t index = item_index() * N;
  if (index >= job.tokens * job.width) return;
  const int64_t gate_index = index + index / job.width * job.width, up_index = gate_index + job.width;
  const Floats<N> gate = load<T, N>(job.gate_up, gate_index), up = load<T, N>(job.gate_up, up_index);
  Floats<N> grad{}, hidden, grad_gate, grad_up;
  if constexpr (kBackward) grad = load<T, N>(job.hidden, index);
  const float linear = job.clamped ? static_cast<float>(kClampedSlope) : 1.0F;  // the sigmoid's argument, but for GELU
  for (int i = 0; i < N; ++i) {
    const float input = job.clamped ? clamped_gate(gate[i]) : gate[i], value = job.clamped ? clamped_up(up[i]) : up[i];
    const float open = sigmoid(job.gelu ? gelu_argument(input) : linear * input), active = input * open;
    const float slope = job.gelu ? gelu_argument_slope(input) : linear;
    hidden[i] = active * value;
    grad_gate[i] = job.clamped && is_gate_clamped(gate[i]) ? 0 : grad[i] * value * (open + active * slope * (1 - open));
    grad_up[i] = job.clamped && is_up_clamped(up[i]) ? 0 : grad[i] * active;
  }
  store<T, N>(job.hidden, index, hidden);
  if constexpr (kBackward) {
    store<T, N>(job.gate_up, gate_index, grad_gate);
    store<T, N>(job.gate_up, up_index, grad_up);
  }
}

}  // namespace

void enqueue(const Queue& queue, const Glu& job) {
  with_packs(job.element, {job.gate_up, job.hidden}, {job.width}, [&]<class T, int N>() {
    launch_over(queue, "glu", job.backward ? glu_kernel<T, N, true> : glu_kernel<T, N, false>,
                job.tokens * job.width / N, job);
  });
}

}  // namespace longhaul::kernels::nvidia

#include "kernels/cuda/launch.cuh"

namespace longhaul::kernels::nvidia {
namespace {

// A thread takes one pack of [begin,end). The fused multiply-adds are spelled out, so that an element's update is the
// same wherever a shard's boundary puts it.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) adamw_kernel(const AdamW job, int64_t begin, int64_t end) {
  const int64_t index = begin + item_index() * N;
  if (index >= end) return;
  const Floats<N> gradient = load<float, N>(job.gradient, index);
  Floats<N> weight = load<float, N>(job.master, index);
  Floats<N> first = load<float, N>(job.first_moment, index), second = load<float, N>(job.second_moment, index);
  for (int i = 0; i < N; ++i) {
    const float grad = __fmul_rn(gradient[i], job.gradient_scale);
    first[i] = fmaf(job.first_rate, grad - first[i], first[i]);
    second[i] = fmaf(job.second_rate * grad, grad, job.beta2 * second[i]);
    const float decayed = weight[i] * (index + i < job.decayed ? job.decay : 1.0F);
    weight[i] = fmaf(-job.step_size, first[i] / fmaf(sqrtf(second[i]), job.second_correction, job.epsilon), decayed);
  }
  store<float, N>(job.master, index, weight);
  store<float, N>(job.first_moment, index, first);
  store<float, N>(job.second_moment, index, second);
  if (job.working != nullptr) store<T, N>(job.working, index, weight);
}

}  // namespace

void enqueue(const Queue& queue, const AdamW& job) {
  constexpr int N = kPackSize<float>;
  const bool packable = aligned({job.master, job.first_moment, job.second_moment, job.gradient, job.working});
  const int64_t packed = packable ? job.count / N * N : 0;
  with_type(job.element, [&]<class T>() {
    launch_over(queue, "adamw", adamw_kernel<T, N>, packed / N, job, int64_t{0}, packed);
    launch_over(queue, "adamw", adamw_kernel<T, 1>, job.count - packed, job, packed, job.count);
  });
}

}  // namespace longhaul::kernels::nvidia

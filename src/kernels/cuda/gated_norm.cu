#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/silu.cuh"

namespace longhaul::kernels::nvidia {
namespace {

// A warp takes one head of one token at a time. If `parts` [warps,size] is not null, it sums the weight's gradient
// there.
template <class T, bool kBackward>
__global__ void __launch_bounds__(kBlockThreads) gated_norm_kernel(const GatedNorm job, float* parts) {
  const int lane = threadIdx.x % kWarp;
  const int64_t warp = item_index() / kWarp, warps = int64_t{gridDim.x} * blockDim.x / kWarp;
  const auto gain = [&](int at) { return load<T, 1>(job.weight, at)[0] + job.weight_offset; };
  for (int at = lane; parts != nullptr && at < job.size; at += kWarp) parts[warp * job.size + at] = 0;
  for (int64_t row = warp; row < job.tokens * job.heads; row += warps) {
    const T* values = static_cast<const T*>(job.values) + row * job.size;
    T* gates = static_cast<T*>(job.gate.data) + row / job.heads * job.gate.stride + row % job.heads * job.size;
    T* result = static_cast<T*>(job.result) + row * job.size;
    Floats<2> sums{};  // of squares, and of products with the gradient of the normed values
    for (int at = lane; at < job.size; at += kWarp) {
      const float value = load<T, 1>(values, at)[0];
      sums[0] += value * value;
      if constexpr (kBackward) sums[1] += value * load<T, 1>(result, at)[0] * silu(load<T, 1>(gates, at)[0]) * gain(at);
    }
    sums = reduce_lanes(sums, Sum{}, 1, kWarp);
    const float share = __fdividef(1.0F, static_cast<float>(job.size)), scale = rsqrtf(sums[0] * share + job.epsilon);
    for (int at = lane; at < job.size; at += kWarp) {
      const float unit = load<T, 1>(values, at)[0] * scale, gate = load<T, 1>(gates, at)[0];
      if constexpr (kBackward) {
        const float grad = load<T, 1>(result, at)[0], grad_normed = grad * silu(gate);
        if (parts != nullptr) parts[warp * job.size + at] += grad_normed * unit;
        store<T, 1>(gates, at, {{grad * unit * gain(at) * silu_slope(gate)}});
        store<T, 1>(result, at, {{(grad_normed * gain(at) - unit * sums[1] * scale * share) * scale}});
      } else {
        store<T, 1>(result, at, {{unit * gain(at) * silu(gate)}});
      }
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const GatedNorm& job) {
  if (job.tokens == 0) return;
  constexpr int kWarps = kBlockThreads / kWarp;
  const int64_t blocks = resident_blocks(queue, kBlockThreads, 1024, divide_up(job.tokens * job.heads, kWarps));
  float* parts = job.grad_weight != nullptr ? scratch<float>(queue, blocks * kWarps * job.size) : nullptr;
  with_type(job.element, [&]<class T>() {
    launch(queue, "gated_norm", job.backward ? gated_norm_kernel<T, true> : gated_norm_kernel<T, false>, blocks,
           kBlockThreads, job, parts);
  });
  if (parts != nullptr) add_rows(queue, parts, blocks * kWarps, job.size, job.grad_weight);
}

}  // namespace longhaul::kernels::nvidia

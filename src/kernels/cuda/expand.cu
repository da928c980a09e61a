#include "kernels/cuda/expand_job.hpp"
#include "kernels/cuda/launch.cuh"

namespace longhaul::kernels::nvidia {
namespace {

struct RoundedProduct {
  __device__ float operator()(float left, float right) const { return __fmul_rn(left, right); }
};

// A thread takes one pack, whose values share a scale. The levels are a few lines of the L1 cache.
template <class T, int N, int kBits>
__global__ void __launch_bounds__(kBlockThreads) expand_kernel(const Expansion job) {
  const int64_t index = item_index() * N;
  if (index >= job.count) return;
  const PackedValues& packed = job.packed;
  const float scale = packed.scale_at(index, RoundedProduct());
  Floats<N> values;
  if constexpr (N == 1) {
    values[0] = packed.levels[packed.code_at(index)] * scale;
  } else {
    constexpr int kPerByte = 8 / kBits;
    const auto codes = *reinterpret_cast<const Pack<uint8_t, N / kPerByte>*>(packed.codes + index / kPerByte);
    for (int i = 0; i < N; ++i) {
      values[i] = packed.levels[(codes.at[i / kPerByte] >> (i % kPerByte * kBits)) & ((1 << kBits) - 1)] * scale;
    }
  }
  store<T, N>(job.out, index, values);
}

}  // namespace

void enqueue(const Queue& queue, const Expansion& job) {
  const int64_t group = int64_t{1} << job.packed.group_shift;
  with_packs(job.element, {job.packed.codes, job.out}, {job.count, group}, [&]<class T, int N>() {
    launch_over(queue, "expand", job.packed.has_half_bytes ? expand_kernel<T, N, 4> : expand_kernel<T, N, 8>,
                job.count / N, job);
  });
}

}  // namespace longhaul::kernels::nvidia

#include <cfloat>

#include "kernels/cuda/launch.cuh"

// A block takes one token's logits. Rows may start and end anywhere, and still move in whole packs.
namespace longhaul::kernels::nvidia {
namespace {

constexpr int kRowThreads = 512;

template <class T>
__device__ __forceinline__ T* row_of(const Logits& logits) {
  return static_cast<T*>(logits.data) + int64_t{blockIdx.x} * logits.stride;
}

template <bool kCapped>
__device__ __forceinline__ float capped(float logit, float cap) {
  return kCapped ? cap * tanhf(logit * (1 / cap)) : logit;
}

// One pass: each thread keeps its greatest logit so far, and its sum of exponentials relative to that.
template <class T, bool kCapped>
__global__ void __launch_bounds__(kRowThreads) summarize_kernel(const SummarizeLogits job) {
  const T* row = row_of<T>(job.logits);
  const int64_t vocabulary = job.logits.vocabulary;
  const auto seen = [&](float logit) { return capped<kCapped>(logit, job.logits.cap); };
  float greatest = -FLT_MAX, sum = 0;  // not -infinity, which minus itself is no number
  int64_t best_pack = 0;
  for_each_pack(row, vocabulary, threadIdx.x, blockDim.x, [&](int64_t index, auto size) {
    constexpr int N = decltype(size)::value;
    const Floats<N> logits = load<T, N>(row, index);
    const float before = greatest;
    for (int i = 0; i < N; ++i) greatest = fmaxf(greatest, logits[i]);
    if (greatest > before) best_pack = index;
    const float shift = seen(greatest);
    if (greatest > before) sum *= __expf(seen(before) - shift);
    for (int i = 0; i < N; ++i) sum += __expf(seen(logits[i]) - shift);
  });
  const float row_greatest = reduce_block(greatest, Greatest{});
  sum = reduce_block(sum * __expf(seen(greatest) - seen(row_greatest)), Sum{});
  best_pack = reduce_block(greatest == row_greatest ? best_pack : vocabulary, Least{});
  if (threadIdx.x != 0) return;

  const auto logit = [&](int64_t index) { return load<T, 1>(row, index)[0]; };
  int64_t best = best_pack;
  for (int64_t index = best + 1; index < best_pack + kPackSize<T> && index < vocabulary; ++index) {
    if (logit(index) > logit(best)) best = index;
  }
  const int64_t target = job.logits.targets[blockIdx.x] - job.logits.first_token;
  job.summary[blockIdx.x] = {seen(row_greatest) + logf(sum),
                             target >= 0 && target < vocabulary ? seen(logit(target)) : 0.0F, logit(best),
                             static_cast<float>(job.logits.first_token + best)};
}

template <class T, bool kCapped>
__global__ void __launch_bounds__(kRowThreads) cross_entropy_kernel(const CrossEntropy job) {
  T* row = row_of<T>(job.logits);
  const float log_sum_exp = job.summary[blockIdx.x].log_sum_exp, cap = job.logits.cap;
  const float loss = log_sum_exp - job.summary[blockIdx.x].target_logit;
  const float weight = job.weights[blockIdx.x] * (job.dft ? expf(-loss) : 1.0F);
  const int64_t target = job.logits.targets[blockIdx.x] - job.logits.first_token;
  if (threadIdx.x == 0) job.losses[blockIdx.x] = weight * loss;
  for_each_pack(row, job.logits.vocabulary, threadIdx.x, blockDim.x, [&](int64_t index, auto size) {
    constexpr int N = decltype(size)::value;
    const int hit = target >= index && target < index + N ? static_cast<int>(target - index) : -1;
    Floats<N> values = load<T, N>(row, index);
    for (int i = 0; i < N; ++i) {
      const float logit = capped<kCapped>(values[i], cap);
      values[i] = weight * (__expf(logit - log_sum_exp) - (i == hit ? 1.0F : 0.0F));
      if constexpr (kCapped) values[i] *= 1 - logit * logit * (1 / (cap * cap));
    }
    store<T, N>(row, index, values);
  });
}

int threads_for_row(const Logits& logits) { return threads_for(logits.vocabulary / 32, kRowThreads); }

}  // namespace

void enqueue(const Queue& queue, const SummarizeLogits& job) {
  with_type(job.logits.element, [&]<class T>() {
    launch(queue, "logit_summary", job.logits.cap != 0 ? summarize_kernel<T, true> : summarize_kernel<T, false>,
           job.logits.tokens, threads_for_row(job.logits), job);
  });
}

void enqueue(const Queue& queue, const CrossEntropy& job) {
  with_type(job.logits.element, [&]<class T>() {
    launch(queue, "cross_entropy", job.logits.cap != 0 ? cross_entropy_kernel<T, true> : cross_entropy_kernel<T, false>,
           job.logits.tokens, threads_for_row(job.logits), job);
  });
}

}  // namespace longhaul::kernels::nvidia

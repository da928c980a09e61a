#include <cfloat>

#include "kernels/cuda/divergence_jobs.hpp"
#include "kernels/cuda/launch.cuh"

// A block takes one token's logits of both models.
namespace longhaul::kernels::nvidia {
namespace {

constexpr int kPairThreads = 512;

struct GpuMath {
  static __device__ __forceinline__ float exp(float x) { return __expf(x); }
  static __device__ __forceinline__ float log(float x) { return logf(x); }
  static __device__ __forceinline__ float tanh(float x) { return tanhf(x); }
};

// Calls visit(index, size, student, teacher) with the packs of this block's token. `index` counts from the first token.
template <class T, class Visit>
__device__ __forceinline__ void for_each_pack_of(const LogitPair& logits, Visit visit) {
  const int64_t first = int64_t{blockIdx.x} * logits.stride;
  for_each_pack(static_cast<const T*>(logits.student) + first, logits.vocabulary, threadIdx.x, blockDim.x,
                [&](int64_t index, auto size) {
                  constexpr int N = decltype(size)::value;
                  visit(first + index, size, load<T, N>(logits.student, first + index),
                        load<T, N>(logits.teacher, first + index));
                });
}

// A thread's greatest value so far, and its sum of exponentials relative to that.
struct RunningNorm {
  float greatest = -FLT_MAX, sum = 0;  // not -infinity, which minus itself is no number

  template <bool kCapped, int N>
  __device__ __forceinline__ void add(Floats<N> values, const Floats<N>& teacher, float cap, float scale) {
    const float before = greatest;
    for (int i = 0; i < N; ++i) {
      values[i] = with_cap<GpuMath, kCapped>(values[i], cap).logit * scale;
      if (!is_left_out(teacher[i])) greatest = fmaxf(greatest, values[i]);
    }
    if (greatest > before) sum *= __expf(before - greatest);
    for (int i = 0; i < N; ++i) sum += is_left_out(teacher[i]) ? 0.0F : __expf(values[i] - greatest);
  }

  __device__ __forceinline__ float over_block() const {
    const float all_greatest = reduce_block(greatest, Greatest{});
    return all_greatest + logf(reduce_block(sum * __expf(greatest - all_greatest), Sum{}));
  }
};

template <class T, bool kCapped>
__global__ void __launch_bounds__(kPairThreads) divergence_norms_kernel(const DivergenceNorms job) {
  const DivergenceFactors factors = job.logits.factors;
  RunningNorm of_student, of_teacher;
  for_each_pack_of<T>(job.logits, [&](int64_t, auto, const auto& student, const auto& teacher) {
    of_student.add<kCapped>(student, teacher, factors.student_cap, factors.inverse_temperature);
    of_teacher.add<kCapped>(teacher, teacher, factors.teacher_cap, factors.inverse_temperature);
  });
  const float student_norm = of_student.over_block(), teacher_norm = of_teacher.over_block();
  if (threadIdx.x == 0) job.norms[blockIdx.x] = {.student = student_norm, .teacher = teacher_norm};
}

template <class T, bool kCapped, Direction kDirection>
__global__ void __launch_bounds__(kPairThreads) divergence_sums_kernel(const DivergenceSums job) {
  const TokenNorms norms = job.norms[blockIdx.x];
  Floats<2> sums{};
  for_each_pack_of<T>(job.logits, [&](int64_t, auto size, const auto& student, const auto& teacher) {
    for (int i = 0; i < decltype(size)::value; ++i) {
      const ColumnTerms terms =
          column_terms<GpuMath, kCapped, kDirection>(student[i], teacher[i], job.logits.factors, norms);
      sums[0] += terms.loss;
      sums[1] += terms.pull;
    }
  });
  sums = reduce_block(sums, Sum{});
  if (threadIdx.x == 0) job.sums[blockIdx.x] = {.loss = sums[0], .pull = sums[1]};
}

template <class T, bool kCapped, Direction kDirection>
__global__ void __launch_bounds__(kPairThreads) divergence_gradient_kernel(const DivergenceGradient job) {
  const TokenNorms norms = job.norms[blockIdx.x];
  const float total_pull = job.sums[blockIdx.x].pull, weight = job.weights[blockIdx.x];
  for_each_pack_of<T>(job.logits, [&](int64_t index, auto size, const auto& student, const auto& teacher) {
    constexpr int N = decltype(size)::value;
    Floats<N> grads;
    for (int i = 0; i < N; ++i) {
      grads[i] =
          gradient_of(column_terms<GpuMath, kCapped, kDirection>(student[i], teacher[i], job.logits.factors, norms),
                      total_pull, weight);
    }
    store<T, N>(job.out, index, grads);
  });
}

// Calls action<T, kCapped, kDirection>().
template <class Action>
void with_variant(const LogitPair& logits, const Action& action) {
  with_type(logits.element, [&]<class T>() {
    const auto with_direction = [&]<bool kCapped>() {
      switch (logits.factors.direction()) {
        case Direction::forward:
          return action.template operator()<T, kCapped, Direction::forward>();
        case Direction::reverse:
          return action.template operator()<T, kCapped, Direction::reverse>();
        case Direction::mixed:
          return action.template operator()<T, kCapped, Direction::mixed>();
      }
    };
    if (logits.factors.is_capped()) {
      with_direction.template operator()<true>();
    } else {
      with_direction.template operator()<false>();
    }
  });
}

int threads_for_pair(const LogitPair& logits) { return threads_for(logits.vocabulary / 32, kPairThreads); }

}  // namespace

void enqueue(const Queue& queue, const DivergenceNorms& job) {
  with_variant(job.logits, [&]<class T, bool kCapped, Direction>() {
    launch(queue, "divergence_norms", divergence_norms_kernel<T, kCapped>, job.logits.tokens,
           threads_for_pair(job.logits), job);
  });
}

void enqueue(const Queue& queue, const DivergenceSums& job) {
  with_variant(job.logits, [&]<class T, bool kCapped, Direction kDirection>() {
    launch(queue, "divergence_sums", divergence_sums_kernel<T, kCapped, kDirection>, job.logits.tokens,
           threads_for_pair(job.logits), job);
  });
}

void enqueue(const Queue& queue, const DivergenceGradient& job) {
  with_variant(job.logits, [&]<class T, bool kCapped, Direction kDirection>() {
    launch(queue, "divergence_gradient", divergence_gradient_kernel<T, kCapped, kDirection>, job.logits.tokens,
           threads_for_pair(job.logits), job);
  });
}

}  // namespace longhaul::kernels::nvidia

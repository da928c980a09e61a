#include "kernels/cpu/divergence_loops.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/cpu/quick_math.hpp"

namespace longhaul::kernels::loops {
namespace {

constexpr int64_t kBlock = 1024;  // short enough for float32 sums

struct QuickMath {
  [[gnu::always_inline]] static float exp(float x) { return quick_exp(x); }
  [[gnu::always_inline]] static float log(float x) { return quick_log(x); }
  [[gnu::always_inline]] static float tanh(float x) { return quick_tanh(x); }
};

[[gnu::always_inline]] inline float sum_of(int64_t n, const float* values) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < n; ++i) sum += values[i];
  return sum;
}

// Of `logits`, which are either model's.
template <bool kCapped>
[[gnu::always_inline]] inline float norm_of(const LogitRows& rows, const float* logits, float cap) {
  const float *teacher = rows.teacher, scale = rows.factors.inverse_temperature;
  const int64_t width = rows.width;
  float greatest = -FLT_MAX;
#pragma omp simd reduction(max : greatest)
  for (int64_t i = 0; i < width; ++i) {
    const float logit = logits[i], counted = is_left_out(teacher[i]) ? -FLT_MAX : logit;
    greatest = counted > greatest ? counted : greatest;
  }
  const float shift = with_cap<QuickMath, kCapped>(greatest, cap).logit;
  std::array<float, kBlock> terms;
  double total = 0;
  for (int64_t begin = 0; begin < width; begin += kBlock) {
    const int64_t count = std::min(width - begin, kBlock);
    for (int64_t i = 0; i < count; ++i) {
      const float term = quick_exp((with_cap<QuickMath, kCapped>(logits[begin + i], cap).logit - shift) * scale);
      terms[i] = is_left_out(teacher[begin + i]) ? 0 : term;
    }
    total += sum_of(count, terms.data());
  }
  return static_cast<float>(static_cast<double>(shift) * scale + std::log(total));
}

// A pass has run<kCapped, kDirection>(), and is run in the variant that the factors call for.
template <class Pass>
[[gnu::always_inline]] inline void run_variant(Pass& pass, const LogitRows& rows) {
  const bool is_capped = rows.factors.is_capped();
  switch (rows.factors.direction()) {
    case Direction::forward:
      return is_capped ? pass.template run<true, Direction::forward>(rows)
                       : pass.template run<false, Direction::forward>(rows);
    case Direction::reverse:
      return is_capped ? pass.template run<true, Direction::reverse>(rows)
                       : pass.template run<false, Direction::reverse>(rows);
    case Direction::mixed:
      return is_capped ? pass.template run<true, Direction::mixed>(rows)
                       : pass.template run<false, Direction::mixed>(rows);
  }
}

// The loops over columns are not OpenMP's, in which GCC would keep a struct in memory.
struct Summing {
  TokenNorms norms;
  double loss = 0, pull = 0;

  template <bool kCapped, Direction kDirection>
  [[gnu::always_inline]] void run(const LogitRows& rows) {
    std::array<float, kBlock> losses, pulls;
    const DivergenceFactors factors = rows.factors;
    const TokenNorms known = norms;
    for (int64_t begin = 0; begin < rows.width; begin += kBlock) {
      const int64_t count = std::min(rows.width - begin, kBlock);
      const float *student = rows.student + begin, *teacher = rows.teacher + begin;
      for (int64_t i = 0; i < count; ++i) {
        const ColumnTerms terms = column_terms<QuickMath, kCapped, kDirection>(student[i], teacher[i], factors, known);
        losses[i] = terms.loss;
        pulls[i] = terms.pull;
      }
      loss += sum_of(count, losses.data());
      pull += sum_of(count, pulls.data());
    }
  }
};

struct Differentiating {
  TokenNorms norms;
  float total_pull, weight;
  float* out;

  template <bool kCapped, Direction kDirection>
  [[gnu::always_inline]] void run(const LogitRows& rows) const {
    std::array<float, kBlock> grads;  // apart from the logits, or the loop would not be vectorised
    const DivergenceFactors factors = rows.factors;
    for (int64_t begin = 0; begin < rows.width; begin += kBlock) {
      const int64_t count = std::min(rows.width - begin, kBlock);
      const float *student = rows.student + begin, *teacher = rows.teacher + begin;
      for (int64_t i = 0; i < count; ++i) {
        grads[i] = gradient_of(column_terms<QuickMath, kCapped, kDirection>(student[i], teacher[i], factors, norms),
                               total_pull, weight);
      }
      std::copy_n(grads.begin(), count, out + begin);
    }
  }
};

}  // namespace

VECTORISED TokenNorms divergence_norms(const LogitRows& rows) {
  const float student_cap = rows.factors.student_cap, teacher_cap = rows.factors.teacher_cap;
  return {.student =
              student_cap != 0 ? norm_of<true>(rows, rows.student, student_cap) : norm_of<false>(rows, rows.student, 0),
          .teacher = teacher_cap != 0 ? norm_of<true>(rows, rows.teacher, teacher_cap)
                                      : norm_of<false>(rows, rows.teacher, 0)};
}

VECTORISED TokenSums divergence_sums(const LogitRows& rows, TokenNorms norms) {
  Summing pass{.norms = norms};
  run_variant(pass, rows);
  return {.loss = static_cast<float>(pass.loss), .pull = static_cast<float>(pass.pull)};
}

VECTORISED void divergence_gradient(const LogitRows& rows, TokenNorms norms, float total_pull, float weight,
                                    float* out) {
  const Differentiating pass{.norms = norms, .total_pull = total_pull, .weight = weight, .out = out};
  run_variant(pass, rows);
}

// A heap of the best so far has the worst of them on top. Few later values beat that one.
void best_columns(int64_t n, const float* values, int64_t count, int64_t* columns) {
  const auto is_better = [&](int64_t one, int64_t other) {
    return values[one] > values[other] || (values[one] == values[other] && one < other);
  };
  int64_t* const end = columns + count;
  std::iota(columns, end, 0);
  std::make_heap(columns, end, is_better);
  float worst = values[*columns];
  for (int64_t column = count; column < n; ++column) {
    if (!(values[column] > worst)) continue;
    std::pop_heap(columns, end, is_better);
    end[-1] = column;
    std::push_heap(columns, end, is_better);
    worst = values[*columns];
  }
  std::sort(columns, end);
}

}  // namespace longhaul::kernels::loops

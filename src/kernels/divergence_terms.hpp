#pragma once

#include <cfloat>

#ifdef __CUDACC__
#define DIVERGENCE_TERM __device__ __forceinline__
#else
#define DIVERGENCE_TERM [[gnu::always_inline]] inline
#endif

// What longhaul/kernels/divergence.hpp computes of one column, for the CPU's loops and the GPU's kernels alike.
// `Math` has their exp, log and tanh.
namespace longhaul::kernels {

enum class Direction { forward, reverse, mixed };

struct DivergenceFactors {
  float student_cap, teacher_cap;  // 0 for none
  float inverse_temperature, beta;

  bool is_capped() const { return student_cap != 0 || teacher_cap != 0; }
  Direction direction() const {
    return beta == 0 ? Direction::forward : beta == 1 ? Direction::reverse : Direction::mixed;
  }
};

// A token's row of divergence_norms, and of divergence_sums.
struct TokenNorms {
  float student, teacher;
};
struct TokenSums {
  float loss, pull;
};

struct ColumnTerms {
  float q, loss, pull;
  float slope;  // of the student's tempered logit, by its own
};

DIVERGENCE_TERM bool is_left_out(float teacher_logit) { return teacher_logit < -FLT_MAX; }

// cap * tanh(logit / cap), and its derivative.
struct CappedLogit {
  float logit, slope;
};

template <class Math, bool kCapped>
DIVERGENCE_TERM CappedLogit with_cap(float logit, float cap) {
  if constexpr (kCapped) {
    const float share = Math::tanh(logit * (cap != 0 ? 1 / cap : 0));
    return {.logit = cap != 0 ? cap * share : logit, .slope = 1 - share * share};
  } else {
    return {.logit = logit, .slope = 1};
  }
}

template <class Math, bool kCapped, Direction kDirection>
DIVERGENCE_TERM ColumnTerms column_terms(float student, float teacher, DivergenceFactors factors, TokenNorms norms) {
  const CappedLogit seen = with_cap<Math, kCapped>(student, factors.student_cap);
  const float log_q = seen.logit * factors.inverse_temperature - norms.student;
  const float log_p =
      with_cap<Math, kCapped>(teacher, factors.teacher_cap).logit * factors.inverse_temperature - norms.teacher;
  const float log_ratio = log_p - log_q;
  float q = 0, loss = 0, pull = 0;
  if constexpr (kDirection == Direction::forward) {
    q = Math::exp(log_q);
    pull = -Math::exp(log_p);
    loss = -pull * log_ratio;
  } else if constexpr (kDirection == Direction::reverse) {
    q = Math::exp(log_q);
    loss = pull = -q * log_ratio;
  } else {  // p, q and their mixture as shares of the larger of the two, which cannot all vanish
    const bool p_is_larger = log_ratio > 0;
    const float larger = Math::exp(p_is_larger ? log_p : log_q),
                share = Math::exp(p_is_larger ? -log_ratio : log_ratio);
    const float p_part = factors.beta * (p_is_larger ? 1 : share), q_share = p_is_larger ? share : 1;
    const float q_part = (1 - factors.beta) * q_share, log_mixture = Math::log(p_part + q_part);
    q = larger * q_share;
    pull = larger * q_part * ((p_is_larger ? -log_ratio : 0) - log_mixture);
    loss = larger * p_part * ((p_is_larger ? 0 : log_ratio) - log_mixture) + pull;
  }
  const bool is_out = is_left_out(teacher);
  return {.q = is_out ? 0 : q,
          .loss = is_out ? 0 : loss,
          .pull = is_out ? 0 : pull,
          .slope = seen.slope * factors.inverse_temperature};
}

// Of weight * loss, by the student's logit.
DIVERGENCE_TERM float gradient_of(const ColumnTerms& terms, float total_pull, float weight) {
  return (terms.pull - terms.q * total_pull) * (terms.slope * weight);
}

}  // namespace longhaul::kernels

#undef DIVERGENCE_TERM

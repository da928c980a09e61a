#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "longhaul/kernels/divergence.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/widen.hpp"

namespace longhaul::kernels {
namespace {

constexpr double kLeftOut = -std::numeric_limits<double>::infinity();

// Each [T,V] wide, and 0 in the columns that are left out.
struct Terms {
  Tensor q, loss, pull;
};

Terms terms_of(const Divergence& divergence, const Tensor& norms) {
  const auto log_shares = [&](const Tensor& logits, double cap, DivergenceNorm norm) {
    return (capped(logits, cap) / divergence.temperature).sub_(norms.narrow(1, norm, 1));
  };
  const Tensor log_q = log_shares(divergence.student, divergence.student_cap, kStudentNorm);
  const Tensor log_p = log_shares(divergence.teacher, divergence.teacher_cap, kTeacherNorm);
  const Tensor p = log_p.exp();
  Terms terms{.q = log_q.exp()};
  if (const double beta = divergence.beta; beta == 0) {
    terms.loss = p * (log_p - log_q);
    terms.pull = -p;
  } else if (beta == 1) {
    terms.loss = terms.pull = terms.q * (log_q - log_p);
  } else {
    const Tensor log_m = (log_p + std::log(beta)).logaddexp(log_q + std::log1p(-beta));
    terms.pull = (1 - beta) * terms.q * (log_q - log_m);
    terms.loss = beta * p * (log_p - log_m) + terms.pull;
  }
  const Tensor is_left_out = divergence.teacher == kLeftOut;
  for (const Tensor& term : {terms.q, terms.loss, terms.pull}) term.masked_fill_(is_left_out, 0);
  return terms;
}

}  // namespace

Tensor ReferenceKernels::divergence_norms(const Divergence& divergence) const {
  const Tensor is_left_out = divergence.teacher == kLeftOut;
  const auto norm = [&](const Tensor& logits, double cap) {
    return (capped(logits, cap) / divergence.temperature).masked_fill_(is_left_out, kLeftOut).logsumexp(1);
  };
  return at::stack({norm(divergence.student, divergence.student_cap), norm(divergence.teacher, divergence.teacher_cap)},
                   1);
}

Tensor ReferenceKernels::divergence_sums(const Divergence& divergence, const Tensor& norms) const {
  const Terms terms = terms_of(divergence, norms);
  return at::stack({terms.loss.sum(1), terms.pull.sum(1)}, 1);
}

void ReferenceKernels::divergence_gradient(const Divergence& divergence, const Tensor& norms, const Tensor& sums,
                                           const Tensor& weights, const Tensor& out) const {
  const Terms terms = terms_of(divergence, norms);
  const Tensor grad = terms.pull - terms.q * sums.narrow(1, kPull, 1);
  if (const double cap = divergence.student_cap; cap != 0)
    grad.mul_(1 - (capped(divergence.student, cap) / cap).square_());
  out.copy_(grad.mul_(weights.unsqueeze(1) / divergence.temperature));
}

// topk does not say which of equals it takes. So it first finds the least value that is taken, and then ranks by
// scores of which none are equal at that edge.
Tensor ReferenceKernels::best_columns(const Tensor& logits, int64_t count) const {
  constexpr int64_t kMostScores = int64_t{1} << 24U;  // at a time: 64 MiB, which the estimate of memory can leave out
  const int64_t tokens = logits.size(0), width = logits.size(1), step = std::max<int64_t>(1, kMostScores / width);
  const Tensor earliness = at::arange(width, 0, -1, logits.options().dtype(at::kInt));
  Tensor columns = logits.new_empty({tokens, count}, at::kLong);
  for (int64_t first = 0; first < tokens; first += step) {
    const Tensor rows = logits.slice(0, first, first + step);
    const Tensor least = std::get<0>(rows.topk(count, 1, true, false)).amin(1, true);
    const Tensor scores = at::where(rows == least, earliness, 0).masked_fill_(rows > least, width + 1);
    columns.slice(0, first, first + step).copy_(std::get<0>(std::get<1>(scores.topk(count, 1, true, false)).sort(1)));
  }
  return columns;
}

}  // namespace longhaul::kernels

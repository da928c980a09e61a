#pragma once

#include "longhaul/kernels/kernels.hpp"

// Distillation's loss. With P = softmax(teacher / temperature) and Q = softmax(student / temperature), a token's is
//   KL(P|Q)                                                         at beta 0,
//   KL(Q|P)                                                         at beta 1,
//   beta KL(P|M) + (1 - beta) KL(Q|M), M = beta P + (1 - beta) Q    between.
// It takes three passes over the logits, so that ranks which share a vocabulary can meet after the first two.
namespace longhaul::kernels {

struct Divergence {
  // [T,V] each, V > 0, with the same first stride, which may be longer. A column at which the teacher has minus
  // infinity is no part of either distribution.
  Tensor student, teacher;
  double student_cap = 0, teacher_cap = 0;  // as for logit_summary; they come before the temperature
  double temperature = 1, beta = 0;
};

// Columns of the [T,2] wide result of divergence_norms: the log-sum-exp of what each softmax is taken of.
enum DivergenceNorm : int64_t { kStudentNorm, kTeacherNorm };

// Columns of the [T,2] wide result of divergence_sums. A column's pull is q times the loss's derivative by q, less any
// constant. The gradient of the student's tempered logit is then: its pull - q * the sum of all pulls.
enum DivergenceSum : int64_t { kDivergence, kPull };

}  // namespace longhaul::kernels

#pragma once

#include <cstddef>

#include "longhaul/kernels/divergence.hpp"

#include "kernels/divergence_terms.hpp"

// From the tensors' terms to the fused kernels'.
namespace longhaul::kernels {

static_assert(offsetof(TokenNorms, teacher) == kTeacherNorm * sizeof(float));
static_assert(offsetof(TokenSums, pull) == kPull * sizeof(float));

inline DivergenceFactors factors_of(const Divergence& divergence) {
  return {.student_cap = static_cast<float>(divergence.student_cap),
          .teacher_cap = static_cast<float>(divergence.teacher_cap),
          .inverse_temperature = static_cast<float>(1 / divergence.temperature),
          .beta = static_cast<float>(divergence.beta)};
}

}  // namespace longhaul::kernels

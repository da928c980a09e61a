#pragma once

#include <cstdint>

#include "kernels/divergence_terms.hpp"

// Distillation's passes over one token's float32 logits.
namespace longhaul::kernels::loops {

struct LogitRows {
  int64_t width;
  const float *student, *teacher;
  DivergenceFactors factors;
};

TokenNorms divergence_norms(const LogitRows& rows);
TokenSums divergence_sums(const LogitRows& rows, TokenNorms norms);

// `out` may be either row.
void divergence_gradient(const LogitRows& rows, TokenNorms norms, float total_pull, float weight, float* out);

// See Kernels::best_columns.
void best_columns(int64_t n, const float* values, int64_t count, int64_t* columns);

}  // namespace longhaul::kernels::loops

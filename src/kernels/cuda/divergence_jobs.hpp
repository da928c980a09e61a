#pragma once

#include "kernels/cuda/launches.hpp"
#include "kernels/divergence_terms.hpp"

// The launches of distillation's three passes; see launches.hpp.
namespace longhaul::kernels::nvidia {

// Both start equally far from a 16-byte boundary.
struct LogitPair {
  Element element;
  int64_t tokens, vocabulary;
  int64_t stride;  // elements from one token to the next
  const void *student, *teacher;
  DivergenceFactors factors;
};

struct DivergenceNorms {
  LogitPair logits;
  TokenNorms* norms;
};
void enqueue(const Queue& queue, const DivergenceNorms& job);

struct DivergenceSums {
  LogitPair logits;
  const TokenNorms* norms;
  TokenSums* sums;
};
void enqueue(const Queue& queue, const DivergenceSums& job);

struct DivergenceGradient {
  LogitPair logits;
  const TokenNorms* norms;
  const TokenSums* sums;
  const float* weights;
  void* out;  // either of the logits
};
void enqueue(const Queue& queue, const DivergenceGradient& job);

}  // namespace longhaul::kernels::nvidia

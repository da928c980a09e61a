#pragma once

#include "longhaul/arch/ops.hpp"
#include "longhaul/kernels/kernels.hpp"

namespace longhaul::nn {

inline kernels::Gate gate_of(Activation activation) {
  if (activation == Activation::clamped) return kernels::Gate::clamped;
  return activation == Activation::gelu ? kernels::Gate::gelu : kernels::Gate::silu;
}

// Wide. On a CPU, ATen's own sigmoid rounds the last few values of a tensor otherwise than the rest. A document's
// results would then depend on where it lies.
inline at::Tensor sigmoid_of(const at::Tensor& x) {
  return x.to(kernels::wide(x.scalar_type()), /*non_blocking=*/false, /*copy=*/true)
      .neg_()
      .exp_()
      .add_(1)
      .reciprocal_();
}

// Spelled out for the same reason.
inline at::Tensor softplus_of(const at::Tensor& x) { return x.abs().neg_().exp_().log1p_().add_(x.clamp_min(0)); }

}  // namespace longhaul::nn

#pragma once

#include "longhaul/arch/modules.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"

namespace longhaul::nn {

// RMSNorm, fused with the residual addition before it.
class Norm {
 public:
  explicit Norm(const NormParams& params)
      : weight_(params.weight), options_{.epsilon = params.epsilon, .weight_offset = params.weight_offset} {}

  kernels::Normed forward(const Context& context, const Params& params, const Tensor& input,
                          const Tensor& branch = {}) const {
    return context.kernels.add_rms_norm(input, branch, params[weight_].value, options_);
  }

  // The gradient of `sum`, through the norm and, as `grad_residual`, around it.
  Tensor backward(const Context& context, const Params& params, const Tensor& grad_normed, const Tensor& sum,
                  const Tensor& grad_residual = {}) const {
    const Param& weight = params[weight_];
    return context.kernels.rms_norm_backward(grad_normed, grad_residual, sum, weight.value, options_, weight.grad);
  }

 private:
  ParamId weight_;
  kernels::NormOptions options_;
};

}  // namespace longhaul::nn

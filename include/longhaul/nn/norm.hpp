#pragma once

#include <string>

#include "longhaul/nn/linear.hpp"

namespace longhaul::nn {

// RMSNorm, fused with the residual addition before it.
class Norm {
 public:
  Norm(UnitSpec& unit, const std::string& module, const ModelConfig& model)
      : weight_(unit.add(shared_vector(module + ".weight", model.hidden_size, Init::ones))),
        epsilon_(model.norm_epsilon) {}

  kernels::Normed forward(const Context& context, const Params& params, const Tensor& input,
                          const Tensor& branch = {}) const {
    return context.kernels.add_rms_norm(input, branch, params[weight_].value, {.epsilon = epsilon_});
  }

  // The gradient of `sum`, through the norm and, as `grad_residual`, around it.
  Tensor backward(const Context& context, const Params& params, const Tensor& grad_normed, const Tensor& sum,
                  const Tensor& grad_residual = {}) const {
    const Param& weight = params[weight_];
    return context.kernels.rms_norm_backward(grad_normed, grad_residual, sum, weight.value, {.epsilon = epsilon_},
                                             weight.grad);
  }

 private:
  ParamId weight_;
  double epsilon_;
};

}  // namespace longhaul::nn

// What towers need besides a language model's kernels. ATen has fused operators for most of it.
#include <ATen/TensorOperators.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include "longhaul/kernels/reference.hpp"

namespace longhaul::kernels {
namespace {

const char* approximation(Gelu kind) { return kind == Gelu::exact ? "none" : "tanh"; }

}  // namespace

Normed ReferenceKernels::add_layer_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                                        const Tensor& bias, double epsilon) const {
  const Tensor sum = branch.defined() ? input + branch : input;
  return {.sum = sum, .normed = std::get<0>(at::native_layer_norm(sum, {sum.size(1)}, weight, bias, epsilon))};
}

// ATen would round the gradients of the weight and the bias to the compute type.
Tensor ReferenceKernels::layer_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                             const Tensor& weight, double epsilon, const Tensor& grad_weight,
                                             const Tensor& grad_bias) const {
  const auto [standard, mean, inverse_deviation] = at::native_layer_norm(sum, {sum.size(1)}, {}, {}, epsilon);
  const at::ScalarType type = wide(sum.scalar_type());
  if (grad_weight.defined()) grad_weight.add_(standard.mul_(grad_normed).sum(0, false, type));
  if (grad_bias.defined()) grad_bias.add_(grad_normed.sum(0, false, type));
  const Tensor grad = std::get<0>(at::native_layer_norm_backward(grad_normed, sum, {sum.size(1)}, mean,
                                                                 inverse_deviation, weight, {}, {true, false, false}));
  return grad_residual.defined() ? grad.add_(grad_residual) : grad;
}

Tensor ReferenceKernels::gelu(const Tensor& input, Gelu kind) const { return at::gelu(input, approximation(kind)); }

void ReferenceKernels::gelu_backward(const Tensor& grad, const Tensor& input, Gelu kind) const {
  Tensor gradient = grad, values = input;
  at::gelu_backward_out(gradient, grad, input, approximation(kind));
  at::gelu_(values, approximation(kind));
}

void ReferenceKernels::multiply_with_bias(const Tensor& out, const Tensor& left, const Tensor& right,
                                          const Tensor& bias) const {
  Tensor result = out;
  at::addmm_out(result, bias, left, right);
}

}  // namespace longhaul::kernels

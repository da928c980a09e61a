#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/profiled.hpp"
#include "kernels/cpu/rows.hpp"

namespace longhaul::kernels {

Normed CpuKernels::add_layer_norm(const Tensor& input, const Tensor& branch, const Tensor& weight, const Tensor& bias,
                                  double epsilon) const {
  const Profiled profiled(__func__);
  if (!is_float(input)) return ReferenceKernels::add_layer_norm(input, branch, weight, bias, epsilon);
  Normed result{.sum = branch.defined() ? input.new_empty(input.sizes()) : input,
                .normed = input.new_empty(input.sizes())};
  const Rows inputs(input), branches(branch), sums(result.sum), normed(result.normed), weights(weight), biases(bias);
  const int64_t width = input.size(1);
  for_each_token(input, [&](int64_t token) {
    if (branches) loops::add(width, inputs[token], branches[token], sums[token]);
    loops::layer_norm(width, sums[token], weights[0], biases[0], static_cast<float>(epsilon), normed[token]);
  });
  return result;
}

Tensor CpuKernels::layer_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                       const Tensor& weight, double epsilon, const Tensor& grad_weight,
                                       const Tensor& grad_bias) const {
  const Profiled profiled(__func__);
  if (!is_float(sum)) {
    return ReferenceKernels::layer_norm_backward(grad_normed, grad_residual, sum, weight, epsilon, grad_weight,
                                                 grad_bias);
  }
  Tensor result = sum.new_empty(sum.sizes());
  const Rows grads(grad_normed), residuals(grad_residual), sums(sum), results(result), weights(weight);
  const int64_t width = sum.size(1);
  const bool trains = grad_weight.defined() || grad_bias.defined();
  const Tensor added = sum_over_tokens(sum, 2 * width, trains, [&](int64_t token, float* affine_sums) {
    loops::layer_norm_backward(width, grads[token], sums[token], weights[0], static_cast<float>(epsilon),
                               results[token], affine_sums);
    if (residuals) loops::add(width, results[token], residuals[token], results[token]);
  });
  if (grad_weight.defined()) grad_weight.add_(added.narrow(0, 0, width));
  if (grad_bias.defined()) grad_bias.add_(added.narrow(0, width, width));
  return result;
}

Tensor CpuKernels::gelu(const Tensor& input, Gelu kind) const {
  const Profiled profiled(__func__);
  if (!is_float(input) || kind == Gelu::exact) return ReferenceKernels::gelu(input, kind);
  Tensor result = input.new_empty(input.sizes());
  const Rows inputs(input), results(result);
  const int64_t width = input.size(1);
  for_each_token(input, [&](int64_t token) { loops::gelu(width, inputs[token], results[token]); });
  return result;
}

void CpuKernels::gelu_backward(const Tensor& grad, const Tensor& input, Gelu kind) const {
  const Profiled profiled(__func__);
  if (!is_float(input) || kind == Gelu::exact) return ReferenceKernels::gelu_backward(grad, input, kind);
  const Rows grads(grad), inputs(input);
  const int64_t width = input.size(1);
  for_each_token(input, [&](int64_t token) { loops::gelu_backward(width, grads[token], inputs[token]); });
}

void CpuKernels::multiply_with_bias(const Tensor& out, const Tensor& left, const Tensor& right,
                                    const Tensor& bias) const {
  if (products_ == Products::library || !is_float(out)) {
    return ReferenceKernels::multiply_with_bias(out, left, right, bias);
  }
  multiply(out.copy_(bias), left, right, 1, true);
}

}  // namespace longhaul::kernels

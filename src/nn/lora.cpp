#include "longhaul/nn/lora.hpp"

namespace longhaul::nn {

Tensor Lora::dropped(const Context& context, const Tensor& values, const Tensor& keys, const Tensor& sum) const {
  return keys.defined()
             ? context.kernels.dropout(values, {keys, held_.dropout_key, held_.first_input, held_.dropout}, sum)
             : values;
}

Tensor Lora::thin(const Context& context, const Tensor& left, const Tensor& right, const Tensor& keys) const {
  Tensor product = left.new_empty({left.size(0), right.size(1)});
  context.kernels.multiply(product, left, right, keys.defined() ? held_.scale / (1 - held_.dropout) : held_.scale,
                           false);
  return product;
}

void Lora::add_output(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                      const Tensor& output) const {
  const Tensor inner = thin(context, dropped(context, input, keys), params[held_.down].value.t(), keys);
  context.kernels.multiply(output, inner, params[held_.up].value.t(), 1, true);
}

void Lora::add_input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                              const Tensor& grad_input) const {
  const Tensor grad_inner = thin(context, grad, params[held_.up].value, keys);
  if (!keys.defined()) return context.kernels.multiply(grad_input, grad_inner, params[held_.down].value, 1, true);
  const Tensor unmasked = grad_input.new_empty(grad_input.sizes());
  context.kernels.multiply(unmasked, grad_inner, params[held_.down].value, 1, false);
  dropped(context, unmasked, keys, grad_input);
}

void Lora::add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                                const Tensor& keys) const {
  const Param &down = params[held_.down], &up = params[held_.up];
  const Tensor kept = dropped(context, input, keys);
  context.kernels.add_weight_gradient(up.grad, grad, thin(context, kept, down.value.t(), keys));
  context.kernels.add_weight_gradient(down.grad, thin(context, grad, up.value, keys), kept);
}

}  // namespace longhaul::nn

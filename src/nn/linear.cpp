#include "longhaul/nn/linear.hpp"

#include "longhaul/nn/lora.hpp"

namespace longhaul::nn {
namespace {

// A product's or an adapter's part of the output, or of its gradient.
template <class Owner>
Tensor columns_of(const Owner& owner, const Tensor& output) {
  return output.narrow(1, owner.first_output, owner.outputs);
}

}  // namespace

Tensor Linear::forward(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                       Tensor out) const {
  if (!out.defined()) out = input.new_empty({input.size(0), held_.outputs});
  for (const LinearParams::Product& product : held_.products) {
    const Tensor columns = columns_of(product, out);
    if (adds_bias(context, product)) {
      context.kernels.multiply_with_bias(columns, input, params[product.weight].value.t(), params[*product.bias].value);
    } else {
      context.kernels.multiply(columns, input, params[product.weight].value.t(), 1, false);
    }
  }
  for (const LinearParams::Adapter& adapter : held_.adapters)
    Lora(adapter).add_output(context, params, input, keys, columns_of(adapter, out));
  return out;
}

Tensor Linear::input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                              Tensor out) const {
  if (!out.defined()) out = grad.new_empty({grad.size(0), held_.inputs});
  for (const LinearParams::Product& product : held_.products) {
    context.kernels.multiply(out, columns_of(product, grad), params[product.weight].value, 1, product.first_output > 0);
  }
  for (const LinearParams::Adapter& adapter : held_.adapters)
    Lora(adapter).add_input_gradient(context, params, columns_of(adapter, grad), keys, out);
  return out;
}

void Linear::add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                                  const Tensor& keys) const {
  for (const LinearParams::Product& product : held_.products) {
    const Tensor& grad_weight = params[product.weight].grad;
    if (grad_weight.defined()) context.kernels.add_weight_gradient(grad_weight, columns_of(product, grad), input);
    if (!adds_bias(context, product) || !params[*product.bias].grad.defined()) continue;
    params[*product.bias].grad.add_(columns_of(product, grad).sum(0, false, kernels::wide(grad.scalar_type())));
  }
  for (const LinearParams::Adapter& adapter : held_.adapters)
    Lora(adapter).add_weight_gradients(context, params, columns_of(adapter, grad), input, keys);
}

}  // namespace longhaul::nn

#include "longhaul/nn/linear.hpp"

#include <algorithm>

#include "longhaul/kernels/fp8.hpp"
#include "longhaul/nn/lora.hpp"

// Where they can, the adapters write a result first and the weights' product adds to it. That product is bound by
// arithmetic and reads the result for nothing, while theirs is bound by memory. An FP8 product cannot add.
namespace longhaul::nn {
namespace {

constexpr size_t kFirstInnerSlot = 16;

// A product's part of the output, or of its gradient.
Tensor columns_of(const LinearParams::Product& product, const Tensor& output) {
  return output.narrow(1, product.first_output, product.outputs);
}

bool adapters_can_lead(const LinearParams& linear) {
  int64_t adapted = 0;
  for (const LinearParams::Adapter& adapter : linear.adapters) adapted += adapter.outputs;
  const auto has_bias = [](const LinearParams::Product& product) { return product.bias.has_value(); };
  return adapted > 0 && adapted == linear.outputs && std::ranges::none_of(linear.products, has_bias);
}

}  // namespace

Linear::Linear(LinearParams params) : held_(std::move(params)), adapters_can_lead_(adapters_can_lead(held_)) {}

Tensor Linear::forward(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                       Tensor out, const Tensor& inner) const {
  if (!out.defined()) out = input.new_empty({input.size(0), held_.outputs});
  const bool adapters_lead = adapters_can_lead_ && !takes_fp8(context);
  const auto adapt = [&] {
    const Lora lora(context, params, held_, keys);
    lora.output(lora.inner(input, inner), out, !adapters_lead);
  };
  if (adapters_lead) adapt();
  for (const LinearParams::Product& product : held_.products) {
    const Tensor columns = columns_of(product, out), weight = params[product.weight].value.t();
    const Tensor bias = adds_bias(context, product) ? params[*product.bias].value : Tensor();
    if (takes_fp8(context)) {
      multiply_in_fp8(context.kernels, columns, input, weight, {.bias = bias, .sums_quickly = true});
    } else if (bias.defined()) {
      context.kernels.multiply_with_bias(columns, input, weight, bias);
    } else {
      context.kernels.multiply(columns, input, weight, 1, adapters_lead);
    }
  }
  if (is_adapted() && !adapters_lead) adapt();
  return out;
}

Tensor Linear::backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                        const Tensor& keys, const Tensor& inner, Tensor out) const {
  const Tensor grad_inner = inner_gradient(context, params, grad, keys);
  add_weight_gradients(context, params, grad, input, keys, {.values = inner, .grad = grad_inner});
  return input_gradient(context, params, grad, keys, std::move(out), grad_inner);
}

Tensor Linear::inner_gradient(const Context& context, const Params& params, const Tensor& grad,
                              const Tensor& keys) const {
  return is_adapted() ? Lora(context, params, held_, keys).inner_gradient(grad) : Tensor();
}

Tensor Linear::input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                              Tensor out, const Tensor& grad_inner) const {
  if (!out.defined()) out = grad.new_empty({grad.size(0), held_.inputs});
  const bool adapters_lead = is_adapted() && !takes_fp8(context);
  const auto adapt = [&] {
    const Lora lora(context, params, held_, keys);
    lora.input_gradient(grad_inner.defined() ? grad_inner : lora.inner_gradient(grad), out, !adapters_lead);
  };
  if (adapters_lead) adapt();
  for (const LinearParams::Product& product : held_.products) {
    const Tensor columns = columns_of(product, grad), &weight = params[product.weight].value;
    const bool add = adapters_lead || product.first_output > 0;
    if (takes_fp8(context)) {
      multiply_in_fp8(context.kernels, out, columns, weight, {.left_type = *context.fp8_gradients, .add = add});
    } else {
      context.kernels.multiply(out, columns, weight, 1, add);
    }
  }
  if (is_adapted() && !adapters_lead) adapt();
  return out;
}

void Linear::add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                                  const Tensor& keys, const Inner& inner) const {
  for (const LinearParams::Product& product : held_.products) {
    const Tensor& grad_weight = params[product.weight].grad;
    if (grad_weight.defined()) context.kernels.add_weight_gradient(grad_weight, columns_of(product, grad), input);
    if (!adds_bias(context, product) || !params[*product.bias].grad.defined()) continue;
    params[*product.bias].grad.add_(columns_of(product, grad).sum(0, false, kernels::wide(grad.scalar_type())));
  }
  if (!is_adapted()) return;
  const Lora lora(context, params, held_, keys);
  lora.add_up_gradients(grad, inner.values.defined() ? inner.values : lora.inner(input));
  lora.add_down_gradients(inner.grad.defined() ? inner.grad : lora.inner_gradient(grad), input);
}

Tensor Linear::room_for_inner(const Params& params, const Tensor& rows) const {
  return is_adapted() ? rows.new_empty({rows.size(0), params[held_.adapters.front().down].value.size(0)}) : Tensor();
}

Tensor Linear::keep_inner(const Params& params, const Tensor& rows, Tape& tape) const {
  if (!is_adapted() || !tape.keeps(Keep::everything)) return {};
  Tensor room = room_for_inner(params, rows);
  tape.offer(kFirstInnerSlot + held_.adapters.front().down, room, Keep::everything);
  return room;
}

Tensor Linear::take_inner(Tape& tape) const {
  return is_adapted() ? tape.take(kFirstInnerSlot + held_.adapters.front().down) : Tensor();
}

}  // namespace longhaul::nn

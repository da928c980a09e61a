#include "nn/held_experts.hpp"

#include <algorithm>

#include "nn/gate.hpp"

namespace longhaul::nn {
namespace {

LinearParams without_bias(LinearParams linear) {
  linear.products.front().bias.reset();
  return linear;
}

}  // namespace

HeldExperts::Stack::Stack(const LinearParams& params) : linear(params) {
  if (params.adapters.empty() && !params.products.front().bias) plain = params.products.front().weight;
  if (!params.adapters.empty()) down = params.adapters.front().down;
}

HeldExperts::HeldExperts(const ExpertsSpec& spec, const ExpertsSpec::Params& params)
    : gate_up_(params.inputs),
      down_(without_bias(params.output)),
      gate_(gate_of(spec.activation)),
      down_bias_(params.output.products.front().bias),
      room_(params.held.padded) {
  for (const LinearParams* linear : {&params.inputs, &params.output}) {
    const LinearParams::Product& product = linear->products.front();
    stacked_.push_back(product.weight);
    if (product.bias) stacked_.push_back(*product.bias);
    for (const LinearParams::Adapter& adapter : linear->adapters) {
      stacked_.insert(stacked_.end(), {adapter.down, adapter.up});
    }
  }
}

void HeldExperts::for_each_expert(const Params& params, const ExpertTile& tile,
                                  const std::function<void(const Params&, const TokenTile&)>& work) const {
  Params own(params.size());
  TokenTile rows;
  for (int64_t expert = 0; expert < std::ssize(tile.expert_rows); ++expert) {
    rows = {.first = rows.first + rows.count, .count = tile.expert_rows[expert]};
    if (rows.count == 0) continue;
    for (const ParamId id : stacked_) {
      const int64_t height = params[id].value.size(0) / room_;
      const TokenTile part{.first = expert * height, .count = height};
      own[id] = {.value = part.of(params[id].value), .grad = part.of(params[id].grad)};
    }
    work(own, rows);
  }
}

void HeldExperts::project(const Context& context, const Params& params, const ExpertTile& tile, const Stack& stack,
                          const Tensor& input, const Tensor& out, const Tensor& inner) const {
  if (stack.is_grouped(context)) {
    return context.kernels.multiply_groups(out, input, by_expert(params[*stack.plain]).mT(), tile.expert_rows);
  }
  for_each_expert(params, tile, [&](const Params& own, const TokenTile& rows) {
    stack.linear.forward(context, own, rows.of(input), {}, rows.of(out), rows.of(inner));
  });
}

HeldExperts::InnerGradients HeldExperts::project_back(const Context& context, const Params& params,
                                                      const ExpertTile& tile, const Stack& stack, const Tensor& grad,
                                                      const Tensor& out) const {
  if (stack.is_grouped(context)) {
    context.kernels.multiply_groups(out, grad, by_expert(params[*stack.plain]), tile.expert_rows);
    return {};
  }
  InnerGradients inner;
  for_each_expert(params, tile, [&](const Params& own, const TokenTile& rows) {
    inner[rows.first] = stack.linear.inner_gradient(context, own, rows.of(grad), {});
    stack.linear.input_gradient(context, own, rows.of(grad), {}, rows.of(out), inner[rows.first]);
  });
  return inner;
}

HeldExperts::Activations HeldExperts::room(const Params& params, const Tensor& like, int64_t rows) const {
  const auto inner = [&](const Stack& stack) {
    return stack.down ? like.new_empty({rows, params[*stack.down].value.size(0) / room_}) : Tensor();
  };
  return {.gate_up = like.new_empty({rows, gate_up_.linear.outputs()}),
          .gate_up_inner = inner(gate_up_),
          .down_inner = inner(down_)};
}

void HeldExperts::raise(const Context& context, const Params& params, const ExpertTile& tile, const Tensor& input,
                        const Activations& made) const {
  project(context, params, tile, gate_up_, input, made.gate_up, made.gate_up_inner);
}

// The weights go to the narrower side of down's product, and so must meet its bias apart.
Tensor HeldExperts::output(const Context& context, const Params& params, const ExpertTile& tile,
                           const Activations& made, const Tensor& weights) const {
  Tensor out = made.gate_up.new_empty({tile.incoming, down_.linear.outputs()});
  project(context, params, tile, down_, context.kernels.weighted_glu(made.gate_up, gate_, weights), out,
          made.down_inner);
  if (!down_bias_) return out;
  for_each_expert(params, tile, [&](const Params& own, const TokenTile& rows) {
    rows.of(out).addcmul_(rows.of(weights).unsqueeze(1), own[*down_bias_].value);
  });
  return out;
}

void HeldExperts::down_bias_backward(const Context& context, const Params& params, const ExpertTile& tile,
                                     const Tensor& grad, const Tensor& weights, const Tensor& grad_weights) const {
  const Tensor factors = weights.unsqueeze(1).to(grad.scalar_type());
  for_each_expert(params, tile, [&](const Params& own, const TokenTile& rows) {
    const Param& bias = own[*down_bias_];
    context.kernels.add_weight_gradient(rows.of(grad_weights).unsqueeze(1), rows.of(grad).t(), bias.value.unsqueeze(1));
    if (bias.grad.defined())
      context.kernels.add_weight_gradient(bias.grad.unsqueeze(0), rows.of(factors), rows.of(grad));
  });
}

// A weight's gradient is <grad, output>. That equals <grad through down, activation> + <grad, down's bias>, so the
// output need not be kept or made again.
HeldExperts::Gradients HeldExperts::backward(const Context& context, const Params& params, const ExpertTile& tile,
                                             const Tensor& grad, const Tensor& weights, const Tensor& input,
                                             Activations made) const {
  if (!made.gate_up.defined()) {
    made = room(params, input, tile.incoming);
    made.down_inner.reset();  // it comes of the activation, below
    raise(context, params, tile, input, made);
  }
  const Tensor& gate_up = made.gate_up;
  const bool trains = std::ranges::any_of(stacked_, [&](ParamId id) { return params[id].grad.defined(); });
  const auto add_weight_gradients = [&](const Stack& stack, const Tensor& grad_out, const Tensor& in,
                                        const Tensor& inner_values, InnerGradients& inner) {
    if (!trains) return;
    for_each_expert(params, tile, [&](const Params& own, const TokenTile& rows) {
      stack.linear.add_weight_gradients(context, own, rows.of(grad_out), rows.of(in), {},
                                        {.values = rows.of(inner_values), .grad = inner[rows.first]});
    });
  };
  const Tensor activation = grad.new_empty({tile.incoming, gate_up.size(1) / 2});
  InnerGradients inner = project_back(context, params, tile, down_, grad, activation);
  // Only after this do the two hold the activation and the gates' gradient.
  const Tensor grad_weights = context.kernels.weighted_glu_backward(activation, gate_up, gate_, weights);
  if (down_bias_) down_bias_backward(context, params, tile, grad, weights, grad_weights);
  add_weight_gradients(down_, grad, activation, made.down_inner, inner);
  inner = project_back(context, params, tile, gate_up_, gate_up, grad);
  add_weight_gradients(gate_up_, gate_up, input, made.gate_up_inner, inner);
  return {.input = grad, .weights = grad_weights};
}

}  // namespace longhaul::nn

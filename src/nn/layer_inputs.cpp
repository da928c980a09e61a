#include "longhaul/nn/layer_inputs.hpp"

#include <cmath>
#include <numbers>
#include <utility>

#include "longhaul/nn/op.hpp"

#include "nn/gate.hpp"

namespace longhaul::nn {
namespace {

constexpr double kMeanScale = 1 / std::numbers::sqrt2;  // of the sum of an input's two terms

// The dropout keys of the tokens that this tensor rank holds.
Tensor own_keys(const Context& context) {
  const Tensor& keys = context.batch.dropout_keys;
  return keys.defined() ? keys.chunk(context.split.size())[context.split.rank()] : keys;
}

// The gate and the layer's input take the places of an MLP's gate and up.
class LayerInputGate final : public Op {
 public:
  LayerInputGate(const LayerInputGateSpec& spec, const LayerInputGateSpec::Params& params)
      : gate_(params.gate), output_(params.output), kind_(gate_of(spec.activation)), layer_(spec.layer) {}

  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tape& /*tape*/) const override {
    return output_.forward(context, params, context.kernels.glu(gate_up(context, params, input, {}), kind_),
                           own_keys(context));
  }

  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  Tape& /*tape*/) const override {
    const Tensor keys = own_keys(context), inner = gate_.room_for_inner(params, input);
    const Tensor both = gate_up(context, params, input, inner);
    const Tensor grad_inner = output_.inner_gradient(context, params, grad, keys);
    const Tensor activation = output_.input_gradient(context, params, grad, keys, {}, grad_inner);
    context.kernels.glu_backward(activation, both, kind_);  // only now do they hold the activation and the gradients
    output_.add_weight_gradients(context, params, grad, activation, keys, {.grad = grad_inner});
    const std::vector<Tensor> grads = both.chunk(2, 1);
    context.carried.layer_input_gradients()[layer_].copy_(grads[1]);
    return gate_.backward(context, params, grads[0], input, keys, inner);
  }

 private:
  Tensor gate_up(const Context& context, const Params& params, const Tensor& input, const Tensor& inner) const {
    const Tensor own = context.carried.layer_inputs[layer_];
    Tensor both = input.new_empty({input.size(0), 2 * own.size(1)});
    const std::vector<Tensor> halves = both.chunk(2, 1);
    gate_.forward(context, params, input, own_keys(context), halves[0], inner);
    halves[1].copy_(own);
    return both;
  }

  Linear gate_, output_;
  kernels::Gate kind_;
  int64_t layer_;
};

}  // namespace

std::unique_ptr<Op> make_op(const LayerInputGateSpec& spec, const LayerInputGateSpec::Params& params) {
  return std::make_unique<LayerInputGate>(spec, params);
}

LayerInputs::LayerInputs(const LayerInputsSpec& spec, const LayerInputsParams& params)
    : embedding_(spec.embedding, params.table),
      projection_(params.projection),
      norm_(params.norm),
      size_(spec.norm.size),
      projection_scale_(1 / std::sqrt(spec.projection.inputs)) {}

Tensor LayerInputs::project(const Context& context, const Params& params, const Tensor& embedded,
                            const Tensor& inner) const {
  return projection_.forward(context, params, embedded, own_keys(context), Tensor(), inner)
      .mul_(projection_scale_)
      .view({-1, size_});
}

void LayerInputs::forward(const Context& context, const Params& params, const Tensor& embedded) const {
  const Tensor sum = norm_.forward(context, params, project(context, params, embedded)).normed;
  sum.add_(embedding_.forward(context, params).view({-1, size_})).mul_(kMeanScale);
  context.carried.layer_inputs = sum.view({embedded.size(0), -1, size_}).transpose(0, 1).contiguous();
}

Tensor LayerInputs::backward(const Context& context, const Params& params, const Tensor& embedded) const {
  Tensor grad = context.carried.layer_input_gradients().transpose(0, 1).contiguous().mul_(kMeanScale).flatten(1);
  context.carried = {};
  embedding_.backward(context, params, grad);
  const Tensor inner = projection_.room_for_inner(params, embedded);
  grad = norm_.backward(context, params, grad.view({-1, size_}), project(context, params, embedded, inner))
             .view(grad.sizes());
  grad.mul_(projection_scale_);
  return projection_.backward(context, params, grad, embedded, own_keys(context), inner);
}

}  // namespace longhaul::nn

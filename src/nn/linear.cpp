#include "longhaul/nn/linear.hpp"

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

namespace longhaul::nn {

ParamSpec shared_vector(const std::string& name, int64_t size, Init init) {
  return {{{{name, {size}}, {0, size, 0, 1}, size, Sharing::tensor_ranks, init}}};
}

Linear Linear::split_outputs(UnitSpec& unit, const std::vector<Projection>& projections, bool bias) {
  ParamSpec weights{{}, projections.front().inputs}, biases;
  for (const auto& [module, outputs, inputs, rows, sharing] : projections) {
    weights.parts.push_back(
        {{module + ".weight", {outputs, inputs}}, {rows.first, rows.count, 0, inputs}, rows.padded, sharing});
    biases.parts.push_back(
        {{module + ".bias", {outputs}}, {rows.first, rows.count, 0, 1}, rows.padded, sharing, Init::zeros});
  }
  Linear linear;
  linear.weight_ = unit.add(weights);
  if (bias) linear.bias_ = unit.add(biases);
  return linear;
}

Linear Linear::split_inputs(UnitSpec& unit, const Projection& projection, bool bias) {
  const auto& [module, outputs, inputs, columns, sharing] = projection;
  const Part part{
      {module + ".weight", {outputs, inputs}}, {0, outputs, columns.first, columns.count}, outputs, sharing};
  Linear linear;
  linear.is_partial_ = true;
  linear.weight_ = unit.add({{part}, columns.padded});
  if (bias) linear.bias_ = unit.add(shared_vector(module + ".bias", outputs, Init::zeros));
  return linear;
}

Tensor Linear::forward(const Context& context, const Params& params, const Tensor& input, Tensor out) const {
  const Tensor& weight = params[weight_].value;
  if (!out.defined()) out = input.new_empty({input.size(0), weight.size(0)});
  return adds_bias(context) ? at::addmm_out(out, params[*bias_].value, input, weight.t())
                            : at::mm_out(out, input, weight.t());
}

Tensor Linear::input_gradient(const Params& params, const Tensor& grad, Tensor out) const {
  const Tensor& weight = params[weight_].value;
  return out.defined() ? at::mm_out(out, grad, weight) : grad.mm(weight);
}

void Linear::add_weight_gradients(const Context& context, const Params& params, const Tensor& grad,
                                  const Tensor& input) const {
  context.kernels.add_weight_gradient(params[weight_].grad, grad, input);
  if (adds_bias(context)) params[*bias_].grad.add_(grad.sum(0, false, kernels::wide(grad.scalar_type())));
}

}  // namespace longhaul::nn

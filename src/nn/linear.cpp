#include "longhaul/nn/linear.hpp"

#include <ATen/ops/addmm.h>

namespace longhaul::nn {

ParamSpec shared_vector(const std::string& name, int64_t size, Init init) {
  return {{{{name, {size}}, {0, size, 0, 1}, size, Sharing::tensor_ranks, init}}};
}

Linear Linear::split_outputs(UnitSpec& unit, const std::vector<Projection>& projections, bool bias,
                             const Tuning& tuning) {
  Linear linear;
  linear.inputs_ = projections.front().inputs;
  std::pair<bool, bool> block_trains;
  for (const auto& [module, outputs, inputs, rows, sharing] : projections) {
    const std::pair trains{tuning.trains(module + ".weight"), bias && tuning.trains(module + ".bias")};
    if (linear.blocks_.empty() || trains != block_trains) {
      linear.blocks_.push_back({{linear.outputs_, 0}, unit.add({{}, inputs})});
      if (bias) linear.blocks_.back().bias = unit.add({});
      block_trains = trains;
    }
    Block& block = linear.blocks_.back();
    const Part weight{
        {module + ".weight", {outputs, inputs}}, {rows.first, rows.count, 0, inputs}, rows.padded, sharing};
    unit.params[block.weight].parts.push_back(weight);
    if (block.bias) {
      unit.params[*block.bias].parts.push_back(
          {{module + ".bias", {outputs}}, {rows.first, rows.count, 0, 1}, rows.padded, sharing, Init::zeros});
    }
    if (tuning.adapts(module)) {
      linear.adapters_.push_back({{linear.outputs_, rows.padded}, Lora(unit, module, weight, inputs, false, tuning)});
    }
    block.columns.count += rows.padded;
    linear.outputs_ += rows.padded;
  }
  return linear;
}

Linear Linear::split_inputs(UnitSpec& unit, const Projection& projection, bool bias, const Tuning& tuning) {
  const auto& [module, outputs, inputs, columns, sharing] = projection;
  const Part weight{
      {module + ".weight", {outputs, inputs}}, {0, outputs, columns.first, columns.count}, outputs, sharing};
  Linear linear;
  linear.is_partial_ = true;
  linear.inputs_ = columns.padded;
  linear.outputs_ = outputs;
  linear.blocks_.push_back({{0, outputs}, unit.add({{weight}, columns.padded})});
  if (bias) linear.blocks_.back().bias = unit.add(shared_vector(module + ".bias", outputs, Init::zeros));
  if (tuning.adapts(module)) {
    linear.adapters_.push_back({{0, outputs}, Lora(unit, module, weight, columns.padded, true, tuning)});
  }
  return linear;
}

Tensor Linear::forward(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                       Tensor out) const {
  if (!out.defined()) out = input.new_empty({input.size(0), outputs_});
  for (const Block& block : blocks_) {
    Tensor columns = block.columns.of(out);
    if (adds_bias(context, block)) {
      at::addmm_out(columns, params[*block.bias].value, input, params[block.weight].value.t());
    } else {
      context.kernels.multiply(columns, input, params[block.weight].value.t(), 1, false);
    }
  }
  for (const auto& [columns, lora] : adapters_) lora.add_output(context, params, input, keys, columns.of(out));
  return out;
}

Tensor Linear::input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                              Tensor out) const {
  if (!out.defined()) out = grad.new_empty({grad.size(0), inputs_});
  for (const Block& block : blocks_) {
    context.kernels.multiply(out, block.columns.of(grad), params[block.weight].value, 1, block.columns.first > 0);
  }
  for (const auto& [columns, lora] : adapters_) lora.add_input_gradient(context, params, columns.of(grad), keys, out);
  return out;
}

void Linear::add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                                  const Tensor& keys) const {
  for (const Block& block : blocks_) {
    const Tensor& grad_weight = params[block.weight].grad;
    if (grad_weight.defined()) context.kernels.add_weight_gradient(grad_weight, block.columns.of(grad), input);
    if (!adds_bias(context, block) || !params[*block.bias].grad.defined()) continue;
    params[*block.bias].grad.add_(block.columns.of(grad).sum(0, false, kernels::wide(grad.scalar_type())));
  }
  for (const auto& [columns, lora] : adapters_)
    lora.add_weight_gradients(context, params, columns.of(grad), input, keys);
}

}  // namespace longhaul::nn

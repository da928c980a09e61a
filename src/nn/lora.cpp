#include "longhaul/nn/lora.hpp"

#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul::nn {

Lora::Lora(UnitSpec& unit, const std::string& module, const Part& weight, int64_t padded_inputs, bool splits_inputs,
           const Tuning& tuning)
    : scale_(tuning.scale()), dropout_(tuning.dropout), key_(hash64(module)), first_input_(weight.box.column) {
  const int64_t rank = tuning.rank, outputs = weight.tensor.shape[0], inputs = weight.tensor.shape[1];
  const Part down{{str(module, kLoraDown), {rank, inputs}},
                  {0, rank, weight.box.column, weight.box.columns},
                  rank,
                  splits_inputs ? weight.sharing : Sharing::tensor_ranks,
                  Init::uniform};
  const Part up{{str(module, kLoraUp), {outputs, rank}},
                {weight.box.row, weight.box.rows, 0, rank},
                weight.padded_rows,
                splits_inputs ? Sharing::tensor_ranks : weight.sharing,
                Init::zeros};
  down_ = unit.add({{down}, padded_inputs});
  up_ = unit.add({{up}, rank});
}

Tensor Lora::dropped(const Context& context, const Tensor& values, const Tensor& keys, const Tensor& sum) const {
  return keys.defined() ? context.kernels.dropout(values, {keys, key_, first_input_, dropout_}, sum) : values;
}

Tensor Lora::thin(const Context& context, const Tensor& left, const Tensor& right, const Tensor& keys) const {
  Tensor product = left.new_empty({left.size(0), right.size(1)});
  context.kernels.multiply(product, left, right, keys.defined() ? scale_ / (1 - dropout_) : scale_, false);
  return product;
}

void Lora::add_output(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                      const Tensor& output) const {
  const Tensor inner = thin(context, dropped(context, input, keys), params[down_].value.t(), keys);
  context.kernels.multiply(output, inner, params[up_].value.t(), 1, true);
}

void Lora::add_input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                              const Tensor& grad_input) const {
  const Tensor grad_inner = thin(context, grad, params[up_].value, keys);
  if (!keys.defined()) return context.kernels.multiply(grad_input, grad_inner, params[down_].value, 1, true);
  const Tensor unmasked = grad_input.new_empty(grad_input.sizes());
  context.kernels.multiply(unmasked, grad_inner, params[down_].value, 1, false);
  dropped(context, unmasked, keys, grad_input);
}

void Lora::add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                                const Tensor& keys) const {
  const Param &down = params[down_], &up = params[up_];
  const Tensor kept = dropped(context, input, keys);
  context.kernels.add_weight_gradient(up.grad, grad, thin(context, kept, down.value.t(), keys));
  context.kernels.add_weight_gradient(down.grad, thin(context, grad, up.value, keys), kept);
}

}  // namespace longhaul::nn

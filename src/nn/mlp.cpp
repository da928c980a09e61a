#include "longhaul/nn/mlp.hpp"

namespace longhaul::nn {

Mlp::Mlp(UnitSpec& unit, const std::string& module, const ModelConfig& model, TensorRank tensor)
    : channels_(share_of(model.intermediate_size, tensor.rank, tensor.size)) {
  const int64_t wide = model.intermediate_size, narrow = model.hidden_size;
  gate_up_ = Linear::split_outputs(
      unit, {{module + ".gate_proj", wide, narrow, channels_}, {module + ".up_proj", wide, narrow, channels_}},
      model.mlp_bias);
  down_ = Linear::split_inputs(unit, {module + ".down_proj", narrow, wide, channels_}, model.mlp_bias);
}

Tensor Mlp::forward(const Context& context, const Params& params, const Tensor& input, Tensor* gate_up) const {
  Tensor output = input.new_empty(input.sizes());
  if (gate_up != nullptr) *gate_up = input.new_empty({input.size(0), 2 * channels_.padded});
  for (const TokenTile& tile : token_tiles(input.size(0), context.mlp_tile_tokens)) {
    const Tensor gates =
        gate_up_.forward(context, params, tile.of(input), gate_up != nullptr ? tile.of(*gate_up) : Tensor());
    down_.forward(context, params, context.kernels.swiglu(gates), tile.of(output));
  }
  return output;
}

Tensor Mlp::backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                     const Tensor& gate_up) const {
  Tensor grad_input = input.new_empty(input.sizes());
  for (const TokenTile& tile : token_tiles(input.size(0), context.mlp_tile_tokens)) {
    const Tensor gates = gate_up.defined() ? tile.of(gate_up) : gate_up_.forward(context, params, tile.of(input));
    const Tensor activation = down_.input_gradient(params, tile.of(grad));
    context.kernels.swiglu_backward(activation, gates);  // only now do they hold the activation and the gates' gradient
    down_.add_weight_gradients(context, params, tile.of(grad), activation);
    gate_up_.add_weight_gradients(context, params, gates, tile.of(input));
    gate_up_.input_gradient(params, gates, tile.of(grad_input));
  }
  return grad_input;
}

}  // namespace longhaul::nn

#include "longhaul/nn/mlp.hpp"

namespace longhaul::nn {
namespace {

// The tokens that are computed. Picking them out costs copies, so it is not done for the sake of a few.
class Wanted {
 public:
  explicit Wanted(const Context& context) : tokens_(context.batch.tokens.size(0)) {
    if (context.only_labelled && context.batch.labelled.size(0) < tokens_ - tokens_ / 16)
      places_ = context.batch.labelled;
  }

  Tensor from(const Tensor& all) const {
    return places_.defined() && all.defined() ? all.index_select(0, places_) : all;
  }
  Tensor among_all(const Tensor& some) const {
    return places_.defined() ? some.new_zeros({tokens_, some.size(1)}).index_copy_(0, places_, some) : some;
  }

 private:
  int64_t tokens_;
  Tensor places_;
};

}  // namespace

Mlp::Mlp(UnitSpec& unit, const std::string& module, const ModelConfig& model, TensorRank tensor, const Tuning& tuning)
    : channels_(share_of(model.intermediate_size, tensor.rank, tensor.size)) {
  const int64_t wide = model.intermediate_size, narrow = model.hidden_size;
  gate_up_ = Linear::split_outputs(
      unit, {{module + ".gate_proj", wide, narrow, channels_}, {module + ".up_proj", wide, narrow, channels_}},
      model.mlp_bias, tuning);
  down_ = Linear::split_inputs(unit, {module + ".down_proj", narrow, wide, channels_}, model.mlp_bias, tuning);
}

Tensor Mlp::forward(const Context& context, const Params& params, const Tensor& input, Tensor* gate_up) const {
  const Wanted wanted(context);
  const Tensor inputs = wanted.from(input), keys = wanted.from(context.batch.dropout_keys);
  const Tensor output = inputs.new_empty(inputs.sizes());
  if (gate_up != nullptr) *gate_up = inputs.new_empty({inputs.size(0), 2 * channels_.padded});
  for (const TokenTile& tile : token_tiles(inputs.size(0), context.mlp_tile_tokens)) {
    const Tensor gates = gate_up_.forward(context, params, tile.of(inputs), tile.of(keys),
                                          gate_up != nullptr ? tile.of(*gate_up) : Tensor());
    down_.forward(context, params, context.kernels.glu(gates, kernels::Gate::silu), tile.of(keys), tile.of(output));
  }
  return wanted.among_all(output);
}

Tensor Mlp::backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                     const Tensor& gate_up) const {
  const Wanted wanted(context);
  const Tensor inputs = wanted.from(input), grads = wanted.from(grad),
               all_keys = wanted.from(context.batch.dropout_keys);
  const Tensor grad_input = inputs.new_empty(inputs.sizes());
  for (const TokenTile& tile : token_tiles(inputs.size(0), context.mlp_tile_tokens)) {
    const Tensor keys = tile.of(all_keys);
    const Tensor gates =
        gate_up.defined() ? tile.of(gate_up) : gate_up_.forward(context, params, tile.of(inputs), keys);
    const Tensor activation = down_.input_gradient(context, params, tile.of(grads), keys);
    // Only after this do they hold the activation and the gates' gradient.
    context.kernels.glu_backward(activation, gates, kernels::Gate::silu);
    down_.add_weight_gradients(context, params, tile.of(grads), activation, keys);
    gate_up_.add_weight_gradients(context, params, gates, tile.of(inputs), keys);
    gate_up_.input_gradient(context, params, gates, keys, tile.of(grad_input));
  }
  return wanted.among_all(grad_input);
}

}  // namespace longhaul::nn

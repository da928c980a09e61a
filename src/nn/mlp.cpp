#include "longhaul/nn/linear.hpp"
#include "longhaul/nn/op.hpp"

#include "nn/gate.hpp"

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

// For this tensor rank's channels. It runs in tiles along the sequence, so that unless the tape keeps everything, the
// wide activations exist for one tile only. Where the context wants only labelled tokens, the rest may be left out and
// come back as zeros.
class Mlp final : public Op {
 public:
  Mlp(const MlpSpec& spec, const MlpSpec::Params& params)
      : gate_up_(params.inputs), down_(params.output), gate_(gate_of(spec.activation)) {}

  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const override;
  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  Tape& tape) const override;

 private:
  enum Slot : size_t { kGateUp };

  Linear gate_up_, down_;
  kernels::Gate gate_;
};

Tensor Mlp::forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const {
  const Wanted wanted(context);
  const Tensor inputs = wanted.from(input), keys = wanted.from(context.batch.dropout_keys);
  const Tensor output = inputs.new_empty(inputs.sizes());
  const Tensor gate_up =
      tape.keeps(Keep::everything) ? inputs.new_empty({inputs.size(0), gate_up_.outputs()}) : Tensor();
  tape.offer(kGateUp, gate_up, Keep::everything);
  const Tensor gate_up_inner = gate_up_.keep_inner(params, inputs, tape),
               down_inner = down_.keep_inner(params, inputs, tape);
  for (const TokenTile& tile : token_tiles(inputs.size(0), context.mlp_tile_tokens)) {
    const Tensor gates =
        gate_up_.forward(context, params, tile.of(inputs), tile.of(keys), tile.of(gate_up), tile.of(gate_up_inner));
    down_.forward(context, params, context.kernels.glu(gates, gate_), tile.of(keys), tile.of(output),
                  tile.of(down_inner));
  }
  return wanted.among_all(output);
}

Tensor Mlp::backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                     Tape& tape) const {
  const Wanted wanted(context);
  const Tensor inputs = wanted.from(input), grads = wanted.from(grad),
               all_keys = wanted.from(context.batch.dropout_keys);
  const Tensor grad_input = inputs.new_empty(inputs.sizes()), gate_up = tape.take(kGateUp);
  const Tensor gate_up_inner = gate_up_.take_inner(tape), down_inner = down_.take_inner(tape);
  for (const TokenTile& tile : token_tiles(inputs.size(0), context.mlp_tile_tokens)) {
    const Tensor keys = tile.of(all_keys);
    const Tensor inner = gate_up.defined() ? tile.of(gate_up_inner) : gate_up_.room_for_inner(params, tile.of(inputs));
    const Tensor gates =
        gate_up.defined() ? tile.of(gate_up) : gate_up_.forward(context, params, tile.of(inputs), keys, {}, inner);
    const Inner of_down{.values = tile.of(down_inner),
                        .grad = down_.inner_gradient(context, params, tile.of(grads), keys)};
    const Tensor activation = down_.input_gradient(context, params, tile.of(grads), keys, {}, of_down.grad);
    context.kernels.glu_backward(activation, gates,
                                 gate_);  // only now do they hold the activation and the gates' gradient
    down_.add_weight_gradients(context, params, tile.of(grads), activation, keys, of_down);
    gate_up_.backward(context, params, gates, tile.of(inputs), keys, inner, tile.of(grad_input));
  }
  return wanted.among_all(grad_input);
}

}  // namespace

std::unique_ptr<Op> make_op(const MlpSpec& spec, const MlpSpec::Params& params) {
  return std::make_unique<Mlp>(spec, params);
}

}  // namespace longhaul::nn

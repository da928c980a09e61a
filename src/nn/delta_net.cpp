#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <utility>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/nn/delta_net_core.hpp"
#include "longhaul/nn/linear.hpp"
#include "longhaul/nn/op.hpp"

#include "nn/gate.hpp"

namespace longhaul::nn {
namespace {

using kernels::DeltaTokens;

// Gated DeltaNet for this tensor rank's heads. The projections give [q | k | v | z | b | a]. The first three go through
// the convolution and the delta rule, the last two give that rule's gates, and z gates its normed output.
class DeltaNet final : public Op {
 public:
  DeltaNet(const DeltaNetSpec& spec, const DeltaNetSpec::Params& params)
      : heads_{.key_heads = params.key_heads,
               .value_heads = params.value_heads,
               .key_size = spec.key_size,
               .value_size = spec.value_size},
        inputs_(params.inputs),
        output_(params.output),
        convolution_(params.convolution),
        log_rate_(params.log_rate),
        step_bias_(params.step_bias),
        norm_(params.norm.weight),
        norm_options_{.epsilon = params.norm.epsilon, .weight_offset = params.norm.weight_offset} {}

  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const override {
    const DeltaNetLayer layer = layer_of(params);
    Tensor kept = room_for_projections(input);
    Tensor projected = inputs_.forward(context, params, input, context.batch.dropout_keys, tape, projections_in(kept));
    DeltaTokens placed = context.delta_net.place(layer, {qkv_in(projected), gates_of(params, projected)});
    if (!placed.qkv.is_alias_of(projected)) {
      kept = projected = projected.slice(1, heads_.channels()).clone(at::MemoryFormat::Contiguous);
      tape.offer(kMovedQkv, placed.qkv, Keep::everything);
    }
    tape.offer(kProjected, kept, Keep::everything);
    tape.offer(kGates, placed.gates, Keep::everything);

    Tensor out = tape.read(kOut);
    if (!out.defined()) {
      DeltaNetLinks links;
      out = context.delta_net.forward(layer, placed, links);
      tape.offer(kOut, out, Keep::attention);
      tape.offer(kHistory, links.history, Keep::attention);
      tape.offer(kStates, links.states, Keep::attention);
      tape.offer(kTransitions, links.transitions, Keep::attention);
    }
    placed = {};
    return output_.forward(context, params, gated(context, params, out, projected), context.batch.dropout_keys, tape);
  }

  // The projections become their gradient in place.
  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  Tape& tape) const override {
    const Tensor& keys = context.batch.dropout_keys;
    const bool moved = tape.read(kMovedQkv).defined();
    Tensor projected = moved ? tape.take(kProjected) : projections_in(tape.take(kProjected));
    const Inner inner{.values = output_.take_inner(tape), .grad = output_.inner_gradient(context, params, grad, keys)};
    output_.add_weight_gradients(context, params, grad, gated(context, params, tape.read(kOut), projected), keys,
                                 inner);
    Tensor grad_out = output_.input_gradient(context, params, grad, keys, {}, inner.grad);
    context.kernels.gated_norm_backward(grad_out, tape.take(kOut), z_in(projected), params[norm_].value, norm_options_,
                                        params[norm_].grad);

    DeltaNetLayer layer = layer_of(params);
    const Tensor& grad_convolution = params[convolution_].grad;
    if (grad_convolution.defined()) layer.grad_taps = layer.taps.new_zeros(layer.taps.sizes());
    DeltaTokens grads = context.delta_net.backward(
        layer, std::move(grad_out), {moved ? tape.take(kMovedQkv) : qkv_in(projected), tape.take(kGates)},
        {.history = tape.take(kHistory), .states = tape.take(kStates), .transitions = tape.take(kTransitions)});
    if (grad_convolution.defined()) grad_convolution.add_(layer.grad_taps.t());
    gates_backward(params, grads.gates, projected);
    if (moved) {
      const Tensor whole = projections_in(room_for_projections(input));
      qkv_in(whole).copy_(std::exchange(grads.qkv, {}));
      whole.slice(1, heads_.channels()).copy_(projected);
      projected = whole;
    }
    return inputs_.backward(context, params, projected, input, keys, tape);
  }

 private:
  // Where the core has moved q, k and v, kProjected holds only the other columns.
  enum Slot : size_t { kOut, kHistory, kStates, kTransitions, kProjected, kMovedQkv, kGates };

  // cuBLAS wants rows of whole 16 bytes, which the gates of a few heads would spoil.
  Tensor room_for_projections(const Tensor& input) const {
    return input.new_empty({input.size(0), round_up(inputs_.outputs(), 8)});
  }
  Tensor projections_in(const Tensor& room) const { return room.narrow(1, 0, inputs_.outputs()); }

  Tensor qkv_in(const Tensor& projected) const { return projected.narrow(1, 0, heads_.channels()); }
  Tensor z_in(const Tensor& projected) const {
    return projected.narrow(1, -heads_.value_channels() - 2 * heads_.value_heads, heads_.value_channels());
  }
  Tensor b_in(const Tensor& projected) const {
    return projected.narrow(1, -2 * heads_.value_heads, heads_.value_heads);
  }
  Tensor a_in(const Tensor& projected) const { return projected.narrow(1, -heads_.value_heads, heads_.value_heads); }

  DeltaNetLayer layer_of(const Params& params) const {
    const Tensor& weight = params[convolution_].value;
    return {.heads = heads_, .taps = weight.t().to(kernels::wide(weight.scalar_type())).contiguous()};
  }

  Tensor gated(const Context& context, const Params& params, const Tensor& out, const Tensor& projected) const {
    return context.kernels.gated_norm(out, z_in(projected), params[norm_].value, norm_options_);
  }

  // All three are wide, as their parameters are.
  Tensor negative_rate(const Params& params) const { return params[log_rate_].value.exp().neg_(); }
  Tensor step_of(const Params& params, const Tensor& projected) const {
    return a_in(projected) + params[step_bias_].value;
  }
  Tensor beta_of(const Tensor& projected) const { return sigmoid_of(b_in(projected)); }

  Tensor gates_of(const Params& params, const Tensor& projected) const {
    return at::stack({softplus_of(step_of(params, projected)).mul_(negative_rate(params)), beta_of(projected)}, 2);
  }

  // Turns b and a into their gradients.
  void gates_backward(const Params& params, const Tensor& grads, const Tensor& projected) const {
    const Tensor beta = beta_of(projected), step = step_of(params, projected);
    const Tensor grad_softplus = grads.select(2, kernels::kLogDecay) * negative_rate(params);
    const Tensor grad_step = grad_softplus * sigmoid_of(step);
    b_in(projected).copy_(grads.select(2, kernels::kBeta) * beta * (1 - beta));
    a_in(projected).copy_(grad_step);
    const Tensor &grad_rate = params[log_rate_].grad, &grad_bias = params[step_bias_].grad;
    if (!grad_rate.defined() && !grad_bias.defined()) return;
    // With the tokens last, each sum is one thread's.
    const Tensor sums = at::stack({(grad_softplus * softplus_of(step)).t(), grad_step.t()}).contiguous().sum(2);
    if (grad_rate.defined()) grad_rate.add_(sums[0]);
    if (grad_bias.defined()) grad_bias.add_(sums[1]);
  }

  kernels::DeltaHeads heads_;
  Linear inputs_, output_;
  ParamId convolution_, log_rate_, step_bias_, norm_;
  kernels::NormOptions norm_options_;
};

}  // namespace

std::unique_ptr<Op> make_op(const DeltaNetSpec& spec, const DeltaNetSpec::Params& params) {
  return std::make_unique<DeltaNet>(spec, params);
}

}  // namespace longhaul::nn

#include "longhaul/nn/block.hpp"

#include <ATen/TensorOperators.h>

#include <type_traits>
#include <utility>

// Each op has a tape, and the block's own comes last.
namespace longhaul::nn {
namespace {

// Of the block's own tape: a sublayer's residual stream, its op's output where a norm takes that, and for a joined
// sublayer the sum that its last norm takes.
size_t stream_slot(size_t sublayer) { return 3 * sublayer; }
size_t output_slot(size_t sublayer) { return 3 * sublayer + 1; }
size_t sum_slot(size_t sublayer) { return 3 * sublayer + 2; }

Tensor join(const Norm& norm, const Context& context, const Params& params, const Tensor& first, const Tensor& second,
            size_t sublayer, Tape& own) {
  const kernels::Normed joined = norm.forward(context, params, first, second);
  own.offer(sum_slot(sublayer), joined.sum, Keep::everything);
  return joined.normed;
}

}  // namespace

Block::Block(const BlockSpec& spec, const BlockParams& params) : output_scale_(params.output_scale) {
  for (size_t index = 0; index < spec.sublayers.size(); ++index) {
    const SublayerSpec& described = spec.sublayers[index];
    const BlockParams::Sublayer& held = params.sublayers[index];
    const auto make = [&](const auto& op) {
      return make_op(op, std::get<typename std::decay_t<decltype(op)>::Params>(held.op));
    };
    sublayers_.push_back({.before = std::optional<Norm>(held.before),
                          .after = std::optional<Norm>(held.after),
                          .joined = std::optional<Norm>(held.joined),
                          .op = std::visit(make, described.op),
                          .traits = traits_of(described.op),
                          .scale = described.scale});
  }
}

kernels::Normed Block::Sublayer::enter(const Context& context, const Params& params, const Tensor& stream,
                                       const Tensor& branch) const {
  if (before) return before->forward(context, params, stream, branch);
  const Tensor sum = branch.defined() ? stream + branch : stream;
  return {sum, sum};
}

Tensor Block::Sublayer::gathered(const Context& context, const Tensor& slice) const {
  return traits.is_split ? context.split.gather(slice) : slice;
}

Tensor Block::Sublayer::summed(const Context& context, const Tensor& partial) const {
  return traits.is_split ? context.split.scatter_sum(partial) : partial;
}

Tensor Block::Sublayer::branch_of(const Context& context, const Params& params, const Tensor& output) const {
  const Tensor branch = after ? after->forward(context, params, output).normed : output;
  return scale == 1 ? branch : branch.mul_(scale);
}

Tensor Block::forward(const Context& context, const Params& params, const Tensor& input, Keep keep,
                      Tapes& tapes) const {
  tapes.assign(sublayers_.size() + 1, Tape(keep));
  Tape& own = tapes.back();
  Tensor stream = input, hidden;
  for (size_t index = 0; index < sublayers_.size(); ++index) {
    const Sublayer& sublayer = sublayers_[index];
    const Tensor beside = sublayer.joined ? std::exchange(hidden, {}) : Tensor();
    {
      const kernels::Normed entered = sublayer.enter(context, params, stream, hidden);
      stream = entered.sum;
      hidden = sublayer.gathered(context, entered.normed);
    }
    own.offer(stream_slot(index), stream, index == 0 ? Keep::input : Keep::everything);
    hidden = sublayer.summed(context, sublayer.op->forward(context, params, hidden, tapes[index]));
    // Kept early where it spares the backward pass a whole forward pass of the op.
    if (sublayer.after) {
      own.offer(output_slot(index), hidden, sublayer.traits.replays ? Keep::everything : Keep::attention);
    }
    hidden = sublayer.branch_of(context, params, hidden);
    if (sublayer.joined) hidden = join(*sublayer.joined, context, params, beside, hidden, index, own);
  }
  hidden.add_(stream);
  return output_scale_ ? hidden.mul_(params[*output_scale_].value) : hidden;
}

Tensor Block::recompute(const Context& context, const Params& params, Tapes& tapes) const {
  Tape& own = tapes.back();
  own.keep_everything();
  Tensor stream = own.read(stream_slot(0)), branch;
  for (size_t index = 0;; ++index) {
    const Sublayer& sublayer = sublayers_[index];
    const bool is_last = index + 1 == sublayers_.size();
    const Tensor beside = sublayer.joined ? std::exchange(branch, {}) : Tensor();
    const kernels::Normed entered = sublayer.enter(context, params, stream, std::exchange(branch, {}));
    stream = entered.sum;
    own.offer(stream_slot(index), stream, Keep::everything);
    Tensor output = own.read(output_slot(index));
    if (sublayer.traits.replays) tapes[index].keep_everything();
    if (sublayer.traits.replays || (!output.defined() && (sublayer.after || sublayer.joined || !is_last))) {
      const Tensor input = sublayer.gathered(context, entered.normed);
      output = sublayer.summed(context, sublayer.op->forward(context, params, input, tapes[index]));
    }
    if (sublayer.after) own.offer(output_slot(index), output, Keep::everything);
    if (!is_last || sublayer.joined) branch = sublayer.branch_of(context, params, output);
    if (sublayer.joined) branch = join(*sublayer.joined, context, params, beside, branch, index, own);
    if (is_last) return entered.normed;
  }
}

Tensor Block::backward(const Context& context, const Params& params, Tensor grad, Tapes tapes) const {
  Tape& own = tapes.back();
  Tensor input = own.keeps(Keep::everything) ? Tensor() : recompute(context, params, tapes);
  if (output_scale_) grad = grad * params[*output_scale_].value;
  Tensor grad_beside;  // of the term of a sublayer that the next one joined
  for (size_t index = sublayers_.size(); index-- > 0;) {
    const Sublayer& sublayer = sublayers_[index];
    const Tensor stream = own.take(stream_slot(index));
    if (!input.defined()) input = sublayer.enter(context, params, stream).normed;
    input = sublayer.gathered(context, input);
    Tensor inner = grad_beside.defined() ? std::exchange(grad_beside, {}) : grad;
    if (sublayer.joined) {
      inner = grad_beside = sublayer.joined->backward(context, params, inner, own.take(sum_slot(index)));
    }
    if (sublayer.scale != 1) inner = inner * sublayer.scale;
    if (sublayer.after) inner = sublayer.after->backward(context, params, inner, own.take(output_slot(index)));
    inner = sublayer.op->backward(context, params, sublayer.gathered(context, inner), input, tapes[index]);
    input.reset();
    inner = sublayer.summed(context, inner);
    grad = sublayer.before ? sublayer.before->backward(context, params, inner, stream, grad) : inner.add_(grad);
  }
  return grad;
}

}  // namespace longhaul::nn

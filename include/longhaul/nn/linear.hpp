#pragma once

#include <utility>

#include "longhaul/arch/modules.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"
#include "longhaul/nn/tape.hpp"

namespace longhaul::nn {

// The adapters' inner values at some tokens, and their gradient; see Lora. Several passes need each, so a caller hands
// on what it has. What is undefined is computed.
struct Inner {
  Tensor values, grad;
};

// Projections of one input, with their adapters. `keys` are the tokens' dropout keys, or undefined. Where the context
// asks for FP8, the weights' products with inputs and with gradients take it; adapters and weight gradients never do.
class Linear {
 public:
  explicit Linear(LinearParams params);

  int64_t outputs() const { return held_.outputs; }

  // Writes to `out`, and the adapters' inner values to `inner`, where those are given.
  Tensor forward(const Context& context, const Params& params, const Tensor& input, const Tensor& keys, Tensor out = {},
                 const Tensor& inner = {}) const;

  // Adds to the parameters' gradients, and returns the input's: in `out`, where that is given.
  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  const Tensor& keys, const Tensor& inner = {}, Tensor out = {}) const;

  // The same in steps, for an input that is remade from its own gradient.
  Tensor inner_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys) const;
  Tensor input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                        Tensor out = {}, const Tensor& grad_inner = {}) const;
  void add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                            const Tensor& keys, const Inner& inner = {}) const;

  // Room for the inner values of as many tokens as `rows` has. Like the next two, undefined without adapters.
  Tensor room_for_inner(const Params& params, const Tensor& rows) const;

  // The same, on a tape that keeps everything, in a slot beyond those that ops number.
  Tensor keep_inner(const Params& params, const Tensor& rows, Tape& tape) const;
  Tensor take_inner(Tape& tape) const;

  // `forward` and `backward`, with the inner values on the tape.
  Tensor forward(const Context& context, const Params& params, const Tensor& input, const Tensor& keys, Tape& tape,
                 Tensor out = {}) const {
    return forward(context, params, input, keys, std::move(out), keep_inner(params, input, tape));
  }
  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  const Tensor& keys, Tape& tape) const {
    return backward(context, params, grad, input, keys, take_inner(tape));
  }

 private:
  bool is_adapted() const { return !held_.adapters.empty(); }
  bool takes_fp8(const Context& context) const { return context.fp8_gradients && held_.allows_fp8; }
  bool adds_bias(const Context& context, const LinearParams::Product& product) const {
    return product.bias && (!held_.is_partial || context.split.rank() == 0);
  }

  LinearParams held_;
  bool adapters_can_lead_;  // they write every output, and there is no bias
};

}  // namespace longhaul::nn

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "longhaul/arch/block_spec.hpp"
#include "longhaul/nn/norm.hpp"
#include "longhaul/nn/op.hpp"

namespace longhaul::nn {

// A layer: it maps hidden states [T/P,C] to the same. It alone does the norms, the residuals, recomputation and the
// crossings of the tensor split. The output of a norm before an op is never kept: it is cheap to redo.
class Block {
 public:
  Block(const BlockSpec& spec, const BlockParams& params);

  // Fills `tapes`.
  Tensor forward(const Context& context, const Params& params, const Tensor& input, Keep keep, Tapes& tapes) const;

  // Adds to the parameters' gradients and returns the input's.
  Tensor backward(const Context& context, const Params& params, Tensor grad, Tapes tapes) const;

 private:
  struct Sublayer {
    std::optional<Norm> before, after, joined;
    std::unique_ptr<Op> op;
    OpTraits traits;
    double scale = 1;

    // The residual stream with `branch` added if that is defined, and the op's input.
    kernels::Normed enter(const Context& context, const Params& params, const Tensor& stream,
                          const Tensor& branch = {}) const;

    Tensor gathered(const Context& context, const Tensor& slice) const;
    Tensor summed(const Context& context, const Tensor& partial) const;

    // From the op's output to what the stream gains.
    Tensor branch_of(const Context& context, const Params& params, const Tensor& output) const;
  };

  // Runs the forward pass again as far as the backward pass needs it. Returns the last op's input.
  Tensor recompute(const Context& context, const Params& params, Tapes& tapes) const;

  std::vector<Sublayer> sublayers_;
  std::optional<ParamId> output_scale_;
};

}  // namespace longhaul::nn

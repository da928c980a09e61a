#pragma once

#include <memory>

#include "longhaul/arch/ops.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"
#include "longhaul/nn/tape.hpp"

namespace longhaul::nn {

// What stands between a block's norms. It maps [T,C] to a partial [T,C], or if its traits say that it is not split,
// [T/P,C] to the same. It holds no weights and no state.
class Op {
 public:
  virtual ~Op() = default;

  // The caller may overwrite the result.
  virtual Tensor forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const = 0;

  // Adds to the parameters' gradients and returns the input's. If its traits say that it replays, the tape has kept
  // everything.
  virtual Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                          Tape& tape) const = 0;
};

// One for each kind of OpSpec.
std::unique_ptr<Op> make_op(const AttentionSpec& spec, const AttentionSpec::Params& params);
std::unique_ptr<Op> make_op(const LatentAttentionSpec& spec, const LatentAttentionSpec::Params& params);
std::unique_ptr<Op> make_op(const DeltaNetSpec& spec, const DeltaNetSpec::Params& params);
std::unique_ptr<Op> make_op(const MlpSpec& spec, const MlpSpec::Params& params);
std::unique_ptr<Op> make_op(const ExpertsSpec& spec, const ExpertsSpec::Params& params);
std::unique_ptr<Op> make_op(const LayerInputGateSpec& spec, const LayerInputGateSpec::Params& params);

}  // namespace longhaul::nn

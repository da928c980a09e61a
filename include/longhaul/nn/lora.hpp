#pragma once

#include "longhaul/arch/modules.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"

namespace longhaul::nn {

// A low-rank adapter beside one projection.
//
// `keys` are the tokens' dropout keys, or undefined. `output` and `grad` are the projection's columns. Nothing is kept
// from the forward pass: the mask and the thin product are cheap to redo.
class Lora {
 public:
  explicit Lora(const LinearParams::Adapter& params) : held_(params) {}

  void add_output(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                  const Tensor& output) const;
  void add_input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                          const Tensor& grad_input) const;
  void add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                            const Tensor& keys) const;

 private:
  Tensor dropped(const Context& context, const Tensor& values, const Tensor& keys, const Tensor& sum = {}) const;

  // The scaled product of [T,N] and [N,rank].
  Tensor thin(const Context& context, const Tensor& left, const Tensor& right, const Tensor& keys) const;

  LinearParams::Adapter held_;
};

}  // namespace longhaul::nn

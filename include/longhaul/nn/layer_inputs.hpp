#pragma once

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/nn/linear.hpp"
#include "longhaul/nn/vocabulary.hpp"

namespace longhaul::nn {

// Makes each layer's own input; see LayerInputsSpec. `embedded` [T/P,C] is the embedding's output.
class LayerInputs {
 public:
  LayerInputs(const LayerInputsSpec& spec, const LayerInputsParams& params);

  // Sets context.carried.layer_inputs.
  void forward(const Context& context, const Params& params, const Tensor& embedded) const;

  // Uses up their gradient. Adds to the parameters' gradients and returns that of `embedded`.
  Tensor backward(const Context& context, const Params& params, const Tensor& embedded) const;

 private:
  // [T/P * layers,size]. An adapter's inner values go to `inner`, where that is given.
  Tensor project(const Context& context, const Params& params, const Tensor& embedded, const Tensor& inner = {}) const;

  Embedding embedding_;
  Linear projection_;
  Norm norm_;
  int64_t size_;
  double projection_scale_;
};

}  // namespace longhaul::nn

#pragma once

#include <string>

#include "longhaul/nn/layer.hpp"
#include "longhaul/nn/linear.hpp"

namespace longhaul::nn {

// SwiGLU for this tensor rank's channels: [T,C] to a partial [T,C]. It runs in tiles along the sequence, so that unless
// `gate_up` is kept, the wide activations exist for one tile only. Where the context wants only labelled tokens, the
// rest may be left out and come back as zeros.
class Mlp {
 public:
  Mlp(UnitSpec& unit, const std::string& module, const ModelConfig& model, TensorRank tensor, const Tuning& tuning);

  // Sets *gate_up unless it is null.
  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tensor* gate_up) const;

  // Uses up `gate_up`, or recomputes it if undefined.
  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  const Tensor& gate_up) const;

 private:
  Share channels_;
  Linear gate_up_, down_;
};

}  // namespace longhaul::nn

#pragma once

#include <vector>

#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"
#include "longhaul/plan/memory.hpp"

namespace longhaul::nn {

// One layer's activations for one micro-batch. The caller owns them, so several micro-batches can be in flight and the
// tensors can be moved to the host. What is undefined, the backward pass recomputes.
struct Saved {
  Tensor input;
  AttentionSaved core;
  Tensor qk_before_norm, attended, after_attention, gate_up;

  std::vector<Tensor*> tensors() {
    return {&input,           &core.qkv.q,     &core.qkv.k, &core.qkv.v,      &core.result.out,
            &core.result.lse, &qk_before_norm, &attended,   &after_attention, &gate_up};
  }
};

// Which tensor rank a module is built for.
struct TensorRank {
  int rank = 0, size = 1;
};

// Maps hidden states [T/P,C] to the same. It holds no weights and no state.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual Tensor forward(const Context& context, const Params& params, const Tensor& input, Keep keep,
                         Saved& saved) const = 0;

  // Adds to the parameters' gradients and returns the input's.
  virtual Tensor backward(const Context& context, const Params& params, const Tensor& grad, Saved saved) const = 0;
};

}  // namespace longhaul::nn

#pragma once

#include "longhaul/nn/norm.hpp"

namespace longhaul::nn {

// RMSNorm of rows whose channels the tensor ranks split. They exchange one sum a token.
class SplitNorm {
 public:
  // This rank has the channels from `first_channel` on. Where several ranks have the same, their gradients are partial.
  SplitNorm(const NormParams& params, int64_t first_channel) : held_(params), first_channel_(first_channel) {}

  // Both work in place on [T,channels], which may have a longer first stride. `before` is what `values` held.
  void forward(const Context& context, const Params& params, const Tensor& values) const;
  void backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& before) const;

 private:
  Tensor inverse_rms(const Context& context, const Tensor& values) const;
  Tensor own_weight(const Params& params, const Tensor& values) const;

  NormParams held_;
  int64_t first_channel_;
};

}  // namespace longhaul::nn

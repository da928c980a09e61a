#pragma once

#include "longhaul/nn/delta_net_core.hpp"

namespace longhaul::generate {

// New tokens continue those so far, of which only the state and the convolution's last inputs are kept.
class RecurrentState final : public nn::DeltaNetCore {
 public:
  explicit RecurrentState(const kernels::Device& device) : device_(device) {}

  at::Tensor forward(const nn::DeltaNetLayer& layer, const kernels::DeltaTokens& placed,
                     nn::DeltaNetLinks& links) override;
  kernels::DeltaTokens backward(const nn::DeltaNetLayer& layer, at::Tensor grad_out, kernels::DeltaTokens placed,
                                const nn::DeltaNetLinks& links) override;

 private:
  const kernels::Device& device_;
  at::Tensor history_, states_;  // [1,W-1,C] and [1,H,Dk,Dv]
};

}  // namespace longhaul::generate

#pragma once

#include <optional>
#include <vector>

#include "longhaul/kernels/delta_net.hpp"

namespace longhaul::nn {

using at::Tensor;

// One layer, as a core sees it.
struct DeltaNetLayer {
  kernels::DeltaHeads heads;
  Tensor taps;       // [W,C] wide
  Tensor grad_taps;  // the same; added to if defined
};

// What came from earlier tokens of the same documents on other ranks. The backward pass finds what is undefined again.
struct DeltaNetLinks {
  Tensor history, states, transitions;
};

// The convolution and the delta rule within the documents of one micro-batch, wherever their tokens are.
class DeltaNetCore {
 public:
  virtual ~DeltaNetCore() = default;

  // Takes this rank's tokens to where they are computed with. Those that stay are returned as the same tensors.
  virtual kernels::DeltaTokens place(const DeltaNetLayer& /*layer*/, kernels::DeltaTokens tokens) { return tokens; }

  // Returns [T,H*Dv], for this rank's tokens.
  virtual Tensor forward(const DeltaNetLayer& layer, const kernels::DeltaTokens& placed, DeltaNetLinks& links) = 0;

  // Returns the gradients of this rank's tokens. It overwrites `placed`, with those very gradients if the tokens
  // stayed.
  virtual kernels::DeltaTokens backward(const DeltaNetLayer& layer, Tensor grad_out, kernels::DeltaTokens placed,
                                        const DeltaNetLinks& links) = 0;
};

// All of each document is on this rank.
class LocalDeltaNet final : public DeltaNetCore {
 public:
  LocalDeltaNet(const kernels::Device& device, const std::vector<int32_t>& lengths)
      : device_(device), lengths_(lengths) {}

  Tensor forward(const DeltaNetLayer& layer, const kernels::DeltaTokens& placed, DeltaNetLinks& links) override;
  kernels::DeltaTokens backward(const DeltaNetLayer& layer, Tensor grad_out, kernels::DeltaTokens placed,
                                const DeltaNetLinks& links) override;

 private:
  const kernels::DeltaSpans& documents();  // made at first use, since most models have none

  const kernels::Device& device_;
  std::vector<int32_t> lengths_;
  std::optional<kernels::DeltaSpans> documents_;
};

}  // namespace longhaul::nn

#include "longhaul/nn/delta_net_core.hpp"

namespace longhaul::nn {

using kernels::DeltaTokens;

const kernels::DeltaSpans& LocalDeltaNet::documents() {
  return documents_ ? *documents_ : documents_.emplace(lengths_, device_);
}

Tensor LocalDeltaNet::forward(const DeltaNetLayer& layer, const DeltaTokens& placed, DeltaNetLinks& /*links*/) {
  const kernels::Kernels& kernels = device_.kernels();
  const Tensor convolved = kernels.convolve(placed.qkv, {.taps = layer.taps}, layer.heads, documents());
  return kernels.delta_rule({convolved, placed.gates}, layer.heads, documents(), {});
}

DeltaTokens LocalDeltaNet::backward(const DeltaNetLayer& layer, Tensor grad_out, DeltaTokens placed,
                                    const DeltaNetLinks& /*links*/) {
  const kernels::Kernels& kernels = device_.kernels();
  const Tensor convolved = kernels.convolve(placed.qkv, {.taps = layer.taps}, layer.heads, documents());
  kernels.delta_rule_backward(grad_out, {convolved, placed.gates}, layer.heads, documents(), {}, {});
  grad_out.reset();
  kernels.convolve_backward(convolved, placed.qkv, {.taps = layer.taps}, layer.heads, documents(), layer.grad_taps);
  return placed;
}

}  // namespace longhaul::nn

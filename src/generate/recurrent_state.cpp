#include "generate/recurrent_state.hpp"

#include <ATen/ops/cat.h>

#include "longhaul/base/error.hpp"

namespace longhaul::generate {

using at::Tensor;

Tensor RecurrentState::forward(const nn::DeltaNetLayer& layer, const kernels::DeltaTokens& placed,
                               nn::DeltaNetLinks& /*links*/) {
  const kernels::DeltaHeads& heads = layer.heads;
  const int64_t tokens = placed.qkv.size(0), past = layer.taps.size(0) - 1;
  if (!states_.defined()) {
    history_ = placed.qkv.new_zeros({1, past, heads.channels()});
    states_ = placed.gates.new_zeros({1, heads.value_heads, heads.key_size, heads.value_size});
  }
  const kernels::DeltaSpans span({static_cast<int32_t>(tokens)}, device_);
  const Tensor convolved = device_.kernels().convolve(placed.qkv, {layer.taps, history_}, heads, span);
  const int64_t added = std::min(tokens, past);
  history_ = at::cat({history_.slice(1, added), placed.qkv.slice(0, tokens - added).unsqueeze(0)}, 1);
  return device_.kernels().delta_rule({convolved, placed.gates}, heads, span, states_);
}

kernels::DeltaTokens RecurrentState::backward(const nn::DeltaNetLayer& /*layer*/, Tensor /*grad_out*/,
                                              kernels::DeltaTokens /*placed*/, const nn::DeltaNetLinks& /*links*/) {
  fail("a recurrent state has no backward pass");
}

}  // namespace longhaul::generate

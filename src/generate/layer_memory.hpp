#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "longhaul/nn/context.hpp"
#include "longhaul/nn/delta_net_core.hpp"

namespace longhaul::generate {

// What one layer keeps of one text's tokens so far.
struct LayerMemory {
  at::Tensor keys, values;     // [capacity,K,D]
  int64_t length = 0;          // of their filled part
  at::Tensor history, states;  // of DeltaNet: the convolution's last inputs [1,W-1,C], and [1,H,Dk,Dv]
};

// For each text of a pass, its memory and its new tokens among the pass's.
using Memories = std::vector<std::pair<LayerMemory*, nn::TokenTile>>;

// New queries see all their text's keys so far, or those in their window.
class CachedAttention final : public nn::AttentionCore {
 public:
  CachedAttention(const kernels::Device& device, const Memories& memories) : device_(device), memories_(memories) {}

  at::Tensor forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& saved) override;
  kernels::Qkv backward(const at::Tensor& grad_out, const nn::AttentionOptions& options,
                        const nn::AttentionSaved& saved) override;

 private:
  const kernels::Device& device_;
  const Memories& memories_;
};

// New tokens continue from their text's state.
class RecurrentState final : public nn::DeltaNetCore {
 public:
  RecurrentState(const kernels::Device& device, const Memories& memories) : device_(device), memories_(memories) {}

  at::Tensor forward(const nn::DeltaNetLayer& layer, const kernels::DeltaTokens& placed,
                     nn::DeltaNetLinks& links) override;
  kernels::DeltaTokens backward(const nn::DeltaNetLayer& layer, at::Tensor grad_out, kernels::DeltaTokens placed,
                                const nn::DeltaNetLinks& links) override;

 private:
  const kernels::Device& device_;
  const Memories& memories_;
};

}  // namespace longhaul::generate

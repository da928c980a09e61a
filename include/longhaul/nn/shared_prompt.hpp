#pragma once

#include <map>
#include <vector>

#include "longhaul/nn/context.hpp"

namespace longhaul::nn {

// LocalAttention where documents leave their first tokens to the one before them (see TokenShard). Those tokens' keys
// and values are copied in front of the document's own, so that one causal call of the kernel does all.
class SharedPromptAttention final : public AttentionCore {
 public:
  SharedPromptAttention(const kernels::Device& device, std::vector<int32_t> spans, std::vector<int32_t> shared);

  Tensor forward(const kernels::Qkv& qkv, const AttentionOptions& options, AttentionSaved& saved) override;
  kernels::Qkv backward(const Tensor& grad_out, const AttentionOptions& options, const AttentionSaved& saved) override;

 private:
  struct Gathering {
    kernels::AttentionMask mask;
    Tensor places;

    kernels::Qkv of(const kernels::Qkv& qkv) const {
      return {qkv.q, qkv.k.index_select(0, places), qkv.v.index_select(0, places)};
    }
  };

  const Gathering& gathering_for(int64_t window);

  const kernels::Device& device_;
  std::vector<int32_t> spans_, shared_;
  std::map<int64_t, Gathering> gatherings_;
};

}  // namespace longhaul::nn

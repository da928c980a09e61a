#pragma once

#include <memory>
#include <vector>

#include "longhaul/comm/group.hpp"
#include "longhaul/nn/context.hpp"

namespace longhaul::parallel {

// Trades a slice of the tokens with all heads for all tokens with a slice of the heads, attends, and trades back.
class Ulysses final : public nn::AttentionCore {
 public:
  Ulysses(comm::Group& group, std::unique_ptr<nn::AttentionCore> inner) : group_(group), inner_(std::move(inner)) {}

  at::Tensor forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& saved) override;
  kernels::Qkv backward(const at::Tensor& grad_out, const nn::AttentionOptions& options,
                        const nn::AttentionSaved& saved) override;

 private:
  // Each is one all-to-all for all the tensors: [T/U,heads,D] to [T,heads/U,D], and back.
  std::vector<at::Tensor> to_heads(const std::vector<at::Tensor>& tensors);
  std::vector<at::Tensor> to_tokens(const std::vector<at::Tensor>& tensors);
  at::Tensor trade(const at::Tensor& sent);

  comm::Group& group_;
  std::unique_ptr<nn::AttentionCore> inner_;
};

}  // namespace longhaul::parallel

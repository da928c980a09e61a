#pragma once

#include <memory>
#include <utility>

#include "longhaul/comm/group.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/plan/head_groups.hpp"

namespace longhaul::parallel {

// Trades a slice of the tokens with all heads for all tokens with a slice of the heads, attends, and trades back. It
// does so a group of heads at a time, so that the trades run beside attention. What it saves is stacked by group.
class Ulysses final : public nn::AttentionCore {
 public:
  Ulysses(comm::Group& group, std::unique_ptr<nn::AttentionCore> inner, const HeadGroups& head_groups)
      : group_(group), inner_(std::move(inner)), head_groups_(head_groups) {}

  at::Tensor forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& saved) override;
  kernels::Qkv backward(const at::Tensor& grad_out, const nn::AttentionOptions& options,
                        const nn::AttentionSaved& saved) override;

 private:
  comm::Group& group_;
  std::unique_ptr<nn::AttentionCore> inner_;
  HeadGroups head_groups_;
};

}  // namespace longhaul::parallel

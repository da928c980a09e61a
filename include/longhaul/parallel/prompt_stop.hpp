#pragma once

#include "longhaul/nn/context.hpp"
#include "longhaul/plan/shared_prompt.hpp"

namespace longhaul::parallel {

// At one stop of the ring, the attention of documents to the tokens that they left to others. The keys are circling
// anyway, so nothing more travels. `qkv` has this rank's queries, and the keys and values in hand.
class PromptStop {
 public:
  PromptStop(const kernels::Device& device, const PromptBlock& block);

  void merge_into(const kernels::Attended& total, const kernels::Qkv& qkv) const;

  // `sums` are wide.
  void add_gradients(const kernels::Qkv& sums, const at::Tensor& grad_out, const kernels::Qkv& qkv,
                     const kernels::Attended& result) const;

 private:
  kernels::Qkv picked(const kernels::Qkv& qkv) const;
  kernels::Attended picked(const kernels::Attended& result) const;

  const kernels::Kernels& kernels_;
  kernels::AttentionMask mask_;
  at::Tensor queries_, keys_;
};

}  // namespace longhaul::parallel

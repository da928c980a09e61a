#include "longhaul/parallel/prompt_stop.hpp"

#include "longhaul/kernels/attention_merge.hpp"

namespace longhaul::parallel {

using at::Tensor;
using kernels::Attended, kernels::Qkv;

PromptStop::PromptStop(const kernels::Device& device, const PromptBlock& block)
    : kernels_(device.kernels()),
      mask_{.queries = nn::upload_segments(device, block.query_spans),
            .keys = nn::upload_segments(device, block.key_spans),
            .causal = false},
      queries_(nn::upload_indices(device, block.queries)),
      keys_(nn::upload_indices(device, block.keys)) {}

Qkv PromptStop::picked(const Qkv& qkv) const {
  return {qkv.q.index_select(0, queries_), qkv.k.index_select(0, keys_), qkv.v.index_select(0, keys_)};
}

Attended PromptStop::picked(const Attended& result) const {
  return {result.out.index_select(0, queries_), result.lse.index_select(1, queries_)};
}

void PromptStop::merge_into(const Attended& total, const Qkv& qkv) const {
  const Attended merged = picked(total);
  kernels::merge_attended(merged, kernels_.attention(picked(qkv), mask_));
  total.out.index_copy_(0, queries_, merged.out);
  total.lse.index_copy_(1, queries_, merged.lse);
}

// No index comes twice, so the order of the additions is fixed.
void PromptStop::add_gradients(const Qkv& sums, const Tensor& grad_out, const Qkv& qkv, const Attended& result) const {
  const Qkv part = kernels_.attention_backward(grad_out.index_select(0, queries_), picked(qkv), picked(result), mask_);
  const at::ScalarType wide = sums.q.scalar_type();
  sums.q.index_add_(0, queries_, part.q.to(wide));
  sums.k.index_add_(0, keys_, part.k.to(wide));
  sums.v.index_add_(0, keys_, part.v.to(wide));
}

}  // namespace longhaul::parallel

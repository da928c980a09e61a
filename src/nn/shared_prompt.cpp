#include "longhaul/nn/shared_prompt.hpp"

#include <utility>

#include "longhaul/nn/sinks.hpp"
#include "longhaul/plan/shared_prompt.hpp"

namespace longhaul::nn {

SharedPromptAttention::SharedPromptAttention(const kernels::Device& device, std::vector<int32_t> spans,
                                             std::vector<int32_t> shared)
    : device_(device), spans_(std::move(spans)), shared_(std::move(shared)) {}

const SharedPromptAttention::Gathering& SharedPromptAttention::gathering_for(int64_t window) {
  if (const auto found = gatherings_.find(window); found != gatherings_.end()) return found->second;
  const GatheredKeys keys = plan_gathered_keys(spans_, shared_, window);
  return gatherings_[window] = {.mask = {.queries = upload_segments(device_, spans_),
                                         .keys = upload_segments(device_, keys.spans),
                                         .window = window},
                                .places = upload_indices(device_, keys.places)};
}

Tensor SharedPromptAttention::forward(const kernels::Qkv& qkv, const AttentionOptions& options, AttentionSaved& saved) {
  saved.qkv = qkv;
  if (!saved.result.out.defined()) {
    const Gathering& gathering = gathering_for(options.window);
    saved.result = device_.kernels().attention(gathering.of(qkv), gathering.mask);
    add_sinks(saved.result, options);
  }
  return saved.result.out;
}

kernels::Qkv SharedPromptAttention::backward(const Tensor& grad_out, const AttentionOptions& options,
                                             const AttentionSaved& saved) {
  add_sink_gradients(grad_out, saved.result, options);
  const Gathering& gathering = gathering_for(options.window);
  const kernels::Qkv grads =
      device_.kernels().attention_backward(grad_out, gathering.of(saved.qkv), saved.result, gathering.mask);
  const auto summed = [&](const Tensor& copies) {
    const Tensor sums = copies.new_zeros(saved.qkv.k.sizes(), kernels::wide(copies.scalar_type()));
    device_.kernels().embedding_backward(copies.flatten(1), gathering.places, sums.flatten(1));  // a sum by index
    return sums.to(copies.scalar_type());
  };
  return {grads.q, summed(grads.k), summed(grads.v)};
}

}  // namespace longhaul::nn

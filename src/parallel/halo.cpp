#include "longhaul/parallel/halo.hpp"

#include "parallel/packed_kv.hpp"
#include "parallel/row_trade.hpp"

namespace longhaul::parallel {

Halo::Halo(comm::Group& group, const kernels::Device& device, const std::vector<int32_t>& spans,
           const std::vector<int32_t>& shared, int64_t window)
    : group_(group), kernels_(device.kernels()) {
  const HaloPlan plan = plan_halo(spans, window, group.rank(), group.size(), shared);
  std::vector<int32_t> both_halves = spans;
  both_halves.insert(both_halves.end(), spans.begin(), spans.end());
  mask_ = {nn::upload_segments(device, both_halves), nn::upload_segments(device, plan.key_spans), true, window};
  sent_ = upload_lists(device, plan.sent, sent_counts_);
  placed_ = upload_lists(device, plan.placed, placed_counts_);
}

Qkv Halo::with_fetched_keys(const Qkv& qkv) const {
  const Tensor arrived = trade_rows(group_, pack_kv(qkv).index_select(0, sent_), sent_counts_, placed_counts_);
  return unpack_kv(qkv.q, arrived.new_empty(arrived.sizes()).index_copy_(0, placed_, arrived));
}

kernels::Attended Halo::forward(const Qkv& qkv) const { return kernels_.attention(with_fetched_keys(qkv), mask_); }

Qkv Halo::backward(const Tensor& grad_out, const nn::AttentionSaved& saved) const {
  const Qkv grads = kernels_.attention_backward(grad_out, with_fetched_keys(saved.qkv), saved.result, mask_);
  const Tensor returned = trade_rows(group_, pack_kv(grads).index_select(0, placed_), placed_counts_, sent_counts_);
  const at::ScalarType type = returned.scalar_type();
  const Tensor sums = returned.new_zeros({grad_out.size(0), returned.size(1), returned.size(2)}, kernels::wide(type));
  kernels_.embedding_backward(returned.flatten(1), sent_, sums.flatten(1));  // a deterministic sum by index
  return unpack_kv(grads.q, sums.to(type));
}

}  // namespace longhaul::parallel

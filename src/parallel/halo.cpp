#include "longhaul/parallel/halo.hpp"

#include <numeric>

#include "parallel/packed_kv.hpp"

namespace longhaul::parallel {
namespace {

Tensor upload_lists(const kernels::Device& device, const std::vector<std::vector<int64_t>>& lists,
                    std::vector<int64_t>& counts) {
  std::vector<int64_t> all;
  for (const std::vector<int64_t>& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
    counts.push_back(std::ssize(list));
  }
  return nn::upload_indices(device, all);
}

}  // namespace

Halo::Halo(comm::Group& group, const kernels::Device& device, const std::vector<int32_t>& spans, int64_t window)
    : group_(group), kernels_(device.kernels()) {
  const HaloPlan plan = plan_halo(spans, window, group.rank(), group.size());
  std::vector<int32_t> both_halves = spans;
  both_halves.insert(both_halves.end(), spans.begin(), spans.end());
  mask_ = {nn::upload_segments(device, both_halves), nn::upload_segments(device, plan.key_spans), true, window};
  sent_ = upload_lists(device, plan.sent, sent_counts_);
  placed_ = upload_lists(device, plan.placed, placed_counts_);
}

Tensor Halo::trade(const Tensor& sent, const std::vector<int64_t>& sent_counts,
                   const std::vector<int64_t>& received_counts) const {
  const int64_t total = std::accumulate(received_counts.begin(), received_counts.end(), int64_t{0});
  Tensor received = sent.new_empty({total, sent.size(1), sent.size(2)});
  const std::vector<Tensor> outgoing = sent.split_with_sizes(sent_counts),
                            incoming = received.split_with_sizes(received_counts);
  std::vector<comm::Message> sends, receives;
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (peer == group_.rank()) continue;
    if (sent_counts[peer] > 0) sends.push_back({peer, outgoing[peer]});
    if (received_counts[peer] > 0) receives.push_back({peer, incoming[peer]});
  }
  comm::Pending transfer = group_.exchange(sends, receives);
  incoming[group_.rank()].copy_(outgoing[group_.rank()]);
  transfer.wait();
  return received;
}

Qkv Halo::with_fetched_keys(const Qkv& qkv) const {
  const Tensor arrived = trade(pack_kv(qkv).index_select(0, sent_), sent_counts_, placed_counts_);
  return unpack_kv(qkv.q, arrived.new_empty(arrived.sizes()).index_copy_(0, placed_, arrived));
}

kernels::Attended Halo::forward(const Qkv& qkv) const { return kernels_.attention(with_fetched_keys(qkv), mask_); }

Qkv Halo::backward(const Tensor& grad_out, const nn::AttentionSaved& saved) const {
  const Qkv grads = kernels_.attention_backward(grad_out, with_fetched_keys(saved.qkv), saved.result, mask_);
  const Tensor returned = trade(pack_kv(grads).index_select(0, placed_), placed_counts_, sent_counts_);
  const at::ScalarType type = returned.scalar_type();
  const Tensor sums = returned.new_zeros({grad_out.size(0), returned.size(1), returned.size(2)}, kernels::wide(type));
  kernels_.embedding_backward(returned.flatten(1), sent_, sums.flatten(1));  // a deterministic sum by index
  return unpack_kv(grads.q, sums.to(type));
}

}  // namespace longhaul::parallel

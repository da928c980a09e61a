#include "parallel/row_trade.hpp"

#include <numeric>

#include "longhaul/nn/context.hpp"

namespace longhaul::parallel {

using at::Tensor;

Tensor upload_lists(const kernels::Device& device, const std::vector<std::vector<int64_t>>& lists,
                    std::vector<int64_t>& counts) {
  std::vector<int64_t> all;
  for (const std::vector<int64_t>& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
    counts.push_back(std::ssize(list));
  }
  return nn::upload_indices(device, all);
}

Tensor trade_rows(comm::Group& group, const Tensor& sent, const std::vector<int64_t>& sent_counts,
                  const std::vector<int64_t>& received_counts) {
  std::vector<int64_t> shape = sent.sizes().vec();
  shape[0] = std::accumulate(received_counts.begin(), received_counts.end(), int64_t{0});
  Tensor received = sent.new_empty(shape);
  const std::vector<Tensor> outgoing = sent.split_with_sizes(sent_counts),
                            incoming = received.split_with_sizes(received_counts);
  std::vector<comm::Message> sends, receives;
  for (int peer = 0; peer < group.size(); ++peer) {
    if (peer == group.rank()) continue;
    if (sent_counts[peer] > 0) sends.push_back({peer, outgoing[peer]});
    if (received_counts[peer] > 0) receives.push_back({peer, incoming[peer]});
  }
  comm::Pending transfer = group.exchange(sends, receives);
  incoming[group.rank()].copy_(outgoing[group.rank()]);
  transfer.wait();
  return received;
}

}  // namespace longhaul::parallel

#include "longhaul/parallel/experts.hpp"

#include <utility>

namespace longhaul::parallel {

ExpertRanks::ExpertRanks(comm::Group& experts, std::vector<comm::Group*> sequence, const kernels::Device& device)
    : experts_(experts), sequence_(std::move(sequence)), device_(device) {}

// The host waits for the compute stream alone, so weights that are being gathered for later layers stay on their way.
// If a rank is missing, the transport's own watch ends the process.
std::vector<int64_t> ExpertRanks::share_counts(const Tensor& own) const {
  const Tensor all = experts_.size() > 1 ? own.new_empty({experts_.size() * own.numel()}) : own;
  if (experts_.size() > 1) experts_.all_gather(all, own).wait();
  const Tensor host = device_.host_buffer(all.sizes(), all.scalar_type());
  device_.copy(host, all).wait();
  device_.synchronize([] {});
  return ExpertsCore::share_counts(host);
}

nn::TileRows ExpertRanks::to_experts(const ExpertTile& tile, std::vector<Tensor> rows) const {
  return trade(std::move(rows), tile.sent, tile.received, tile.incoming);
}

nn::TileRows ExpertRanks::from_experts(const ExpertTile& tile, std::vector<Tensor> rows) const {
  return trade(std::move(rows), tile.received, tile.sent, tile.outgoing);
}

nn::TileRows ExpertRanks::trade(std::vector<Tensor> rows, const std::vector<RowRun>& sent,
                                const std::vector<RowRun>& received, int64_t arriving) const {
  if (experts_.size() == 1) return {.tensors = std::move(rows)};
  nn::TileRows result;
  std::vector<comm::Message> sends, receives, leaving, landing;  // the last two stay on this rank
  const auto add = [&](const std::vector<RowRun>& runs, const Tensor& tensor, auto& others, auto& own) {
    for (const auto& [peer, first, count] : runs) {
      (peer == experts_.rank() ? own : others).push_back({.peer = peer, .tensor = tensor.narrow(0, first, count)});
    }
  };
  for (const Tensor& tensor : rows) {
    std::vector<int64_t> shape = tensor.sizes().vec();
    shape.front() = arriving;
    add(sent, tensor, sends, leaving);
    add(received, result.tensors.emplace_back(tensor.new_empty(shape)), receives, landing);
  }
  for (size_t index = 0; index < leaving.size(); ++index) landing[index].tensor.copy_(leaving[index].tensor);
  if (!sends.empty() || !receives.empty()) result.arrival = experts_.exchange(sends, receives);
  return result;
}

void ExpertRanks::sum_over_sequence(const Tensor& values) const {
  for (comm::Group* group : sequence_) {
    if (group->size() > 1) group->all_reduce(values).wait();
  }
}

}  // namespace longhaul::parallel

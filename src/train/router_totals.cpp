#include "longhaul/train/router_totals.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "longhaul/arch/balancing.hpp"
#include "longhaul/nn/context.hpp"

namespace longhaul::train {
namespace {

// Each token's span, or for padding one more than the last. See TokenShard for the order.
std::vector<int64_t> documents_of(const TokenShard& shard, const Mesh& mesh, int rank) {
  const int64_t count = std::ssize(shard.tokens), spans = std::ssize(shard.spans);
  const int64_t begin = count * mesh.index(rank, Axis::ulysses);
  std::vector<int64_t> documents(count);
  for (int64_t token = 0, chunk = -1, end = 0; token < count; ++token) {
    while (end <= begin + token) end += shard.spans[++chunk % spans];
    documents[token] = shard.tokens[token] == kPaddingToken ? spans : chunk % spans;
  }
  return documents;
}

}  // namespace

RouterTotals::RouterTotals(const Workload& work, const Mesh& mesh, int rank, int64_t tokens,
                           const kernels::Device& device)
    : work_(work), mesh_(mesh), rank_(rank), device_(device) {
  int64_t layers = 0, most = 0;
  for (const BlockSpec& block : work.model.blocks) {
    const auto* experts = block.find<ExpertsSpec>();
    if (experts == nullptr) continue;
    ++layers;
    most = std::max(most, experts->count);
  }
  token_weight_ = 1 / static_cast<double>(std::max<int64_t>(1, tokens * layers));
  values_ = at::zeros({1 + work.model.layers() * most}, at::device(device.place()).dtype(at::kDouble));
}

std::optional<nn::RouterTally> RouterTotals::tally(const TokenShard& shard) const {
  if (mesh_.index(rank_, Axis::tensor) > 0) return std::nullopt;
  nn::RouterTally tally{.loads = values_.slice(0, 1).view({work_.model.layers(), -1}),
                        .coefficient = balancing_weight(work_.run, work_.model),
                        .token_weight = token_weight_,
                        .loss = values_[0],
                        .padding = std::ssize(shard.spans)};
  if (tally.coefficient != 0) tally.documents = nn::upload_indices(device_, documents_of(shard, mesh_, rank_));
  return tally;
}

RouterTotals::Sums RouterTotals::over(const cluster::Communicator& ranks) const {
  const at::Tensor host = values_.to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
  const std::span values(host.data_ptr<double>(), host.numel());
  ranks.sum("summing the experts' loads", values);
  Sums sums{.balancing_loss = values[0]};
  const int64_t layers = work_.model.layers(), most = (host.numel() - 1) / layers;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto* experts = work_.model.blocks[layer].find<ExpertsSpec>();
    if (experts == nullptr) continue;
    const std::span loads = values.subspan(1 + layer * most, experts->count);
    const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
    if (total == 0) continue;
    sums.loads.push_back({.layer = layer,
                          .imbalance = std::ranges::max(loads) * static_cast<double>(experts->count) / total,
                          .unused = std::ranges::count(loads, 0.0)});
  }
  return sums;
}

}  // namespace longhaul::train

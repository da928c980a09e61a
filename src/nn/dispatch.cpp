#include "nn/dispatch.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>

#include <tuple>
#include <utility>

namespace longhaul::nn {
namespace {

const ExpertsCore& core_of(const Context& context) {
  static const ExpertsCore alone;
  return context.experts != nullptr ? *context.experts : alone;
}

// [T] bool.
Tensor left_out(const Context& context) {
  const Tensor& tokens = context.batch.tokens;
  if (!context.only_labelled) return tokens.eq(kPaddingToken);
  return tokens.new_ones(tokens.sizes(), at::kBool).index_fill_(0, context.batch.labelled, false);
}

std::vector<Tensor> arrived(TileRows& rows) {
  rows.arrival.wait();
  return std::exchange(rows.tensors, {});
}

}  // namespace

std::vector<int64_t> ExpertsCore::share_counts(const Tensor& own) const {
  const Tensor host = own.cpu();
  return {host.data_ptr<int64_t>(), host.data_ptr<int64_t>() + host.numel()};
}

// Choices that are left out sort last, as those of an expert that does not exist.
Dispatch::Dispatch(const Context& context, const Tensor& choices, int64_t experts, const Share& held,
                   std::vector<int64_t>& counts)
    : core_(core_of(context)), chosen_(choices.size(1)) {
  Tensor sorted;
  std::tie(sorted, order_) = choices.masked_fill(left_out(context).unsqueeze(1), experts)
                                 .flatten()
                                 .sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  if (counts.empty()) {
    counts = core_.share_counts(at::searchsorted(sorted, at::arange(experts + 1, sorted.options())).diff());
  }
  tiles_ = plan_expert_tiles(counts, core_.place(), held, context.mlp_tile_tokens * ExpertsSpec::kTileRowsPerToken);
}

Dispatch::Origin Dispatch::origin_of(const ExpertTile& tile) const {
  std::vector<Tensor> runs{order_.narrow(0, 0, 0)};
  runs.reserve(1 + tile.taken.size());
  for (const RowRun& run : tile.taken) runs.push_back(order_.narrow(0, run.first, run.count));
  const Tensor choices = at::cat(runs);
  return {.choices = choices, .tokens = choices.div(chosen_, "floor")};
}

void Dispatch::run(const Steps& steps) const {
  const int64_t count = std::ssize(tiles_), lag = core_.place().size > 1 ? 1 : 0;
  std::vector<Origin> origins(count);
  std::vector<TileRows> rows(count);
  if (lag == 0) steps.meanwhile();
  for (int64_t leaving = 0; leaving < count + 2 * lag; ++leaving) {
    if (leaving < count) {
      origins[leaving] = origin_of(tiles_[leaving]);
      rows[leaving] = core_.to_experts(tiles_[leaving], steps.take(origins[leaving]));
    }
    if (lag > 0 && leaving == 0) steps.meanwhile();
    if (const int64_t there = leaving - lag; there >= 0 && there < count) {
      std::vector<Tensor> results = steps.compute(tiles_[there], arrived(rows[there]));
      rows[there] = core_.from_experts(tiles_[there], std::move(results));
    }
    if (const int64_t back = leaving - 2 * lag; back >= 0) {
      steps.put(std::exchange(origins[back], {}), arrived(rows[back]));
    }
  }
}

}  // namespace longhaul::nn

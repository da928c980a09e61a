#include "longhaul/plan/batch.hpp"

#include <algorithm>
#include <numeric>
#include <queue>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/plan/elasticity.hpp"

namespace longhaul {
namespace {

int64_t asked_micro_batch(const RunConfig& run) {
  return run.per_device_train_batch_size.value_or(run.micro_batch_size.value_or(1));
}

}  // namespace

std::optional<int64_t> rows_per_device(const RunConfig& run) {
  if (!run.gradient_accumulation_steps) return std::nullopt;
  return asked_micro_batch(run) * *run.gradient_accumulation_steps;
}

BatchSize share_batch(const RunConfig& run, int64_t global, int data_ranks) {
  const std::optional<Elasticity> elastic = read_elasticity(run.elasticity);
  const int64_t asked = elastic ? elastic->micro_batch_for(data_ranks) : asked_micro_batch(run);
  const int64_t busiest = divide_up(global, data_ranks), micro = std::min(asked, busiest);
  return {.global = global,
          .micro = micro,
          .accumulation = divide_up(busiest, micro),
          .idle_share = 1 - static_cast<double>(global) / static_cast<double>(busiest * data_ranks),
          .is_fixed = elastic || run.micro_batch_size};
}

BatchSize plan_batch(const RunConfig& run, int data_ranks, std::optional<int64_t> first_global) {
  int64_t global = run.global_batch_size;
  if (const std::optional<Elasticity> elastic = read_elasticity(run.elasticity)) {
    for (const char* key :
         {"global_batch_size", "micro_batch_size", "per_device_train_batch_size", "gradient_accumulation_steps"}) {
      if (run.given.contains(key) && !elastic->overrides_batch_keys) {
        refuse("elasticity picks the batch, so remove ", key, ", or set elasticity's ignore_non_elastic_batch_info");
      }
    }
    elastic->check_bounds(data_ranks);
    global = elastic->global_batch;
  } else if (run.micro_batch_size && asked_micro_batch(run) != run.micro_batch_size) {
    refuse("micro_batch_size and per_device_train_batch_size mean the same; give only one");
  } else if (run.given.contains("global_batch_size")) {
    if (run.gradient_accumulation_steps) refuse("give global_batch_size or gradient_accumulation_steps, not both");
  } else if (const std::optional<int64_t> rows = rows_per_device(run)) {
    if (*rows > INT32_MAX) refuse("gradient_accumulation_steps makes a batch of more than 2^31 rows");
    global = first_global.value_or(*rows * data_ranks);
  } else if (run.per_device_train_batch_size) {
    global = first_global.value_or(round_up(global, *run.per_device_train_batch_size * data_ranks));
  }
  return share_batch(run, global, data_ranks);
}

int nominal_data_ranks(const RunConfig& run, int ranks) {
  int64_t left = ranks;
  for (const int64_t size :
       {run.sequence_parallel_size.value_or(run.context_parallel_size.value_or(1)),
        run.tensor_model_parallel_size.value_or(1), run.pipeline_model_parallel_size.value_or(1)}) {
    if (left % size != 0) return ranks;
    left /= size;
  }
  return static_cast<int>(left);
}

int64_t global_batch_of(const RunConfig& run, int ranks, std::optional<int64_t> first_global) {
  return plan_batch(run, nominal_data_ranks(run, ranks), first_global).global;
}

double layer_flops(const ModelSpec& model, int64_t layer, const RowSize& size) {
  return model.blocks[layer].flops(static_cast<double>(size.tokens), static_cast<double>(size.squared_lengths));
}

double head_flops(const ModelSpec& model, const RowSize& size) {
  return 6 * static_cast<double>(size.targets) * static_cast<double>(model.vocab_size * model.hidden_size);
}

double tower_flops(const ModelSpec& model, const RowSize& size) {
  if (!model.tower || size.patches == 0) return 0;
  return model.tower->flops(static_cast<double>(size.patches), static_cast<double>(size.squared_patches));
}

double model_flops(const ModelSpec& model, const RowSize& size) {
  double total = tower_flops(model, size) + head_flops(model, size);
  for (int64_t layer = 0; layer < model.layers(); ++layer) total += layer_flops(model, layer, size);
  return total;
}

std::vector<std::vector<int64_t>> deal_rows(const std::vector<double>& costs, int ranks) {
  std::vector<int64_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return costs[a] > costs[b]; });
  using Load = std::pair<double, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int rank = 0; rank < ranks; ++rank) loads.emplace(0, rank);
  std::vector<std::vector<int64_t>> dealt(ranks);
  for (const int64_t row : order) {
    const auto [load, rank] = loads.top();
    loads.pop();
    dealt[rank].push_back(row);
    loads.emplace(load + costs[row], rank);
  }
  return dealt;
}

}  // namespace longhaul

#include "longhaul/plan/micro_batches.hpp"

#include <algorithm>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/plan/lengths.hpp"

namespace longhaul {
namespace {

constexpr int64_t kMicroBatchesPerStage = 4;  // which keep a pipeline's idle time under a fifth

}  // namespace

std::vector<BatchSize> micro_batch_options(const Workload& work, const Mesh& mesh, const BatchSize& given) {
  if (given.is_fixed) return {given};
  const int64_t full_row = full_row_length(work.run, max_length_of(work.run, work.model));
  const int64_t row_tokens = std::clamp<int64_t>(work.rows.longest, 1, full_row);  // one longer sample does not count
  const int64_t most_tokens =
      std::max(full_row, work.mlp_tile_tokens() * mesh.sequence_size() * mesh.size(Axis::tensor));
  const int64_t own_rows = divide_up(given.global, mesh.size(Axis::data)), stages = mesh.size(Axis::pipeline);
  const int64_t most =
      std::max(given.micro, std::min(own_rows, std::min<int64_t>(most_tokens, INT32_MAX) / row_tokens));

  std::vector<BatchSize> options;
  for (int64_t micro = given.micro;; micro = std::min(2 * micro, most)) {
    BatchSize batch = given;
    batch.accumulation = divide_up(own_rows, micro);
    batch.micro = std::max(given.micro, divide_up(own_rows, batch.accumulation));  // as few, but more even
    const int64_t rows = stages > 1 ? std::max(batch.micro, own_rows / (kMicroBatchesPerStage * stages)) : INT32_MAX;
    batch.joined = {.tokens = batch.micro * row_tokens, .rows = rows};
    if (options.empty() || options.back().micro < batch.micro) options.push_back(batch);
    if (micro == most) return options;
  }
}

std::vector<std::vector<int64_t>> split_into_micro_batches(std::span<const int64_t> rows,
                                                           std::span<const RowSize> sizes, const BatchSize& batch) {
  const BatchSize::Joined most = batch.joined.value_or(BatchSize::Joined{.tokens = INT64_MAX, .rows = batch.micro});
  std::vector<std::vector<int64_t>> micro_batches;
  int64_t tokens = 0;
  for (const int64_t row : rows) {
    tokens += sizes[row].tokens;
    if (micro_batches.empty() || std::ssize(micro_batches.back()) == most.rows || tokens > most.tokens) {
      micro_batches.emplace_back();
      tokens = sizes[row].tokens;
    }
    micro_batches.back().push_back(row);
  }
  return micro_batches;
}

}  // namespace longhaul

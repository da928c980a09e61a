#include "longhaul/plan/micro_batches.hpp"

#include <algorithm>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/plan/elasticity.hpp"
#include "longhaul/plan/lengths.hpp"

namespace longhaul {
namespace {

constexpr int64_t kMicroBatchesPerStage = 4;  // which keep a pipeline's idle time under a fifth

int64_t full_row(const Workload& work) { return full_row_length(work.run, max_length_of(work.run, work.model)); }

}  // namespace

BatchSize join_short_rows(Workload work, double budget) {
  const BatchSize given = work.batch;
  if (work.run.micro_batch_size || read_elasticity(work.run.elasticity)) return given;
  const int64_t own_rows = divide_up(given.global, work.mesh.size(Axis::data)), stages = work.mesh.size(Axis::pipeline);
  const int64_t most_rows = stages > 1 ? std::max(given.micro, own_rows / (kMicroBatchesPerStage * stages)) : INT32_MAX;
  const auto joining = [&](int64_t micro) {
    BatchSize batch = given;
    batch.micro = micro;
    batch.accumulation = divide_up(own_rows, micro);
    batch.most_joined = most_rows;
    return batch;
  };

  const std::vector<StagePlan> before = plan_memory(work, budget);
  for (int64_t micro = std::min({own_rows, most_rows, full_row(work) / work.row_tokens}); micro > given.micro;
       micro /= 2) {
    work.batch = joining(micro);
    const std::vector<StagePlan> after = plan_memory(work, budget);
    const bool keeps_as_much = std::ranges::equal(before, after, {}, &StagePlan::keep, &StagePlan::keep);
    if (keeps_as_much && fits(fullest(after).memory, budget)) return work.batch;
  }
  return joining(given.micro);
}

std::vector<std::vector<int64_t>> split_into_micro_batches(std::span<const int64_t> rows,
                                                           std::span<const RowSize> sizes, const Workload& work) {
  const BatchSize& batch = work.batch;
  const int64_t row_tokens = std::min(work.row_tokens, full_row(work));
  const int64_t most_rows = batch.most_joined.value_or(batch.micro);
  const int64_t most_tokens = batch.most_joined ? batch.micro * row_tokens : INT64_MAX;
  std::vector<std::vector<int64_t>> micro_batches;
  int64_t tokens = 0;
  for (const int64_t row : rows) {
    tokens += sizes[row].tokens;
    if (micro_batches.empty() || std::ssize(micro_batches.back()) == most_rows || tokens > most_tokens) {
      micro_batches.emplace_back();
      tokens = sizes[row].tokens;
    }
    micro_batches.back().push_back(row);
  }
  return micro_batches;
}

}  // namespace longhaul

#include "longhaul/plan/workload.hpp"

#include <algorithm>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/plan/trained_share.hpp"

namespace longhaul {

RowLengths measure_rows(int64_t count, const std::function<RowSize(int64_t row)>& size_of_row) {
  constexpr int64_t kMostSampled = 512;
  RowLengths lengths{.count = count};
  for (int64_t row = 0; row < count; ++row) {
    const RowSize size = size_of_row(row);
    lengths.longest = std::max(lengths.longest, size.tokens);
    lengths.most_patches = std::max(lengths.most_patches, size.patches);
    lengths.most_squared_patches = std::max(lengths.most_squared_patches, size.squared_patches);
  }
  const int64_t sampled = std::min(count, kMostSampled);
  for (int64_t index = 0; index < sampled; ++index) lengths.sample.push_back(size_of_row(index * count / sampled));
  return lengths;
}

RowLengths full_rows(int64_t tokens) {
  return {.longest = tokens, .sample = {{.tokens = tokens, .targets = tokens, .squared_lengths = tokens * tokens}}};
}

Tuning Workload::tuning() const {
  Tuning tuning = tuning_of(run, model);
  tuning.trains_nothing = evaluates_only;
  tuning.computes_in_bfloat16 = bfloat16();
  return tuning;
}

int64_t Workload::trained_parameters() const { return trained_share(model, tuning()).total; }

int64_t Workload::loss_chunk_tokens(int tensor_ranks) const {
  const int64_t logits = on_gpu ? int64_t{1} << 29U : int64_t{1} << 24U;
  const int64_t vocabulary = divide_up(model.vocab_size, tensor_ranks);
  return run.loss_chunk_tokens.value_or(std::clamp<int64_t>(logits / vocabulary, 256, mlp_tile_tokens()));
}

Workload Workload::of_frozen_model() const {
  Workload other = *this;
  other.model = frozen->model;
  other.frozen.reset();
  other.evaluates_only = true;
  if (!frozen->has_adapter) other.run.tuner_type = "full";
  return other;
}

}  // namespace longhaul

#include "longhaul/objective/scoring.hpp"

#include <ATen/ops/zeros.h>

#include <utility>

namespace longhaul::objective {

using at::Tensor;

// In float64, so that a long answer loses nothing, and the order of the terms hardly matters.
Tensor own_scores(const nn::MicroBatch& batch, const Tensor& logps, int64_t documents) {
  const Tensor terms = logps.mul(batch.weights).to(at::kDouble);
  return terms.new_zeros({documents}).index_add_(0, batch.documents, terms);
}

PairNumbers::PairNumbers(std::span<const RowSize> sizes) {
  for (const RowSize& size : sizes) firsts_.push_back(firsts_.back() + size.pairs);
}

std::vector<int64_t> PairNumbers::of(std::span<const int64_t> places) const {
  std::vector<int64_t> numbers;
  for (const int64_t row : places) {
    for (int64_t number = firsts_[row]; number < firsts_[row + 1]; ++number) numbers.push_back(number);
  }
  return numbers;
}

Scoring::Scoring(std::span<const RowSize> sizes, int64_t sides, const kernels::Device& device)
    : device_(device),
      numbers_(sizes),
      terms_(at::zeros({numbers_.count(), sides}, at::device(device.place()).dtype(at::kDouble))) {}

void Scoring::prepare(int64_t micro_batch, std::span<const int64_t> places, std::span<const Row> /*rows*/) {
  pairs_[micro_batch] = nn::upload_indices(device_, numbers_.of(places));
}

void Scoring::run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& /*totals*/) {
  const Tensor pairs = std::move(pairs_.extract(micro_batch).mapped());
  const Tensor logps = head.batch().weights.new_empty(head.batch().weights.sizes());
  for (const nn::TokenTile& chunk : head.chunks()) {
    chunk.of(logps).copy_(log_probabilities(head.summarize(chunk, head.logits(chunk))));
  }
  const int64_t count = pairs.size(0), sides = terms_.size(1);
  terms_.index_copy_(0, pairs, own_scores(head.batch(), logps, count * sides).view({count, sides}));
}

}  // namespace longhaul::objective

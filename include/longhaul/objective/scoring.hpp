#pragma once

#include <map>
#include <span>
#include <vector>

#include "longhaul/objective/objective.hpp"

// A document's score is the sum of its targets' log-probabilities, each times its weight.
namespace longhaul::objective {

// [documents] float64: this sequence rank's terms of the scores, from its labelled tokens' `logps` [N].
at::Tensor own_scores(const nn::MicroBatch& batch, const at::Tensor& logps, int64_t documents);

// Numbers the pairs of a pass, row after row.
class PairNumbers {
 public:
  explicit PairNumbers(std::span<const RowSize> sizes);

  int64_t count() const { return firsts_.back(); }
  std::vector<int64_t> of(std::span<const int64_t> places) const;  // those of some rows

 private:
  std::vector<int64_t> firsts_{0};
};

// Scores the documents of a pass, `sides` of them for each pair, and does nothing else.
class Scoring final : public Objective {
 public:
  Scoring(std::span<const RowSize> sizes, int64_t sides, const kernels::Device& device);

  void prepare(int64_t micro_batch, std::span<const int64_t> places, std::span<const Row> rows) override;
  void run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& totals) override;

  // [pairs,sides] float64. The scores are its sum over the data and sequence ranks of the last stage.
  const at::Tensor& terms() const { return terms_; }

 private:
  const kernels::Device& device_;
  PairNumbers numbers_;
  at::Tensor terms_;
  std::map<int64_t, at::Tensor> pairs_;  // of each micro-batch under way
};

}  // namespace longhaul::objective

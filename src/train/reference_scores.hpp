#pragma once

#include <memory>
#include <span>
#include <vector>

#include "longhaul/data/dataset.hpp"

namespace longhaul::train {

// The reference's score of each document of a dataset of pairs, as far as it is known. Every rank holds the same.
class ReferenceScores {
 public:
  // Null unless the run has a reference and there is a dataset, which must outlive the result.
  static std::unique_ptr<ReferenceScores> make(const RunConfig& run, const data::Dataset* dataset);

  explicit ReferenceScores(const data::Dataset& dataset);

  const data::Dataset& dataset() const { return dataset_; }
  bool has(int64_t row) const;

  // As StepRows::reference has them.
  std::vector<double> of(std::span<const int64_t> rows) const;
  void set(std::span<const int64_t> rows, std::span<const double> scores);

  // As rundir::StoredScores has them.
  std::span<double> values() { return values_; }
  void forget();

 private:
  const data::Dataset& dataset_;
  std::vector<int64_t> firsts_{0};  // of each row, among the values
  std::vector<double> values_;
};

}  // namespace longhaul::train

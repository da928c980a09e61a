#include "train/reference_scores.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "longhaul/base/error.hpp"
#include "longhaul/config/objective.hpp"

namespace longhaul::train {

std::unique_ptr<ReferenceScores> ReferenceScores::make(const RunConfig& run, const data::Dataset* dataset) {
  return needs_reference(run) && dataset != nullptr ? std::make_unique<ReferenceScores>(*dataset) : nullptr;
}

ReferenceScores::ReferenceScores(const data::Dataset& dataset) : dataset_(dataset) {
  for (int64_t row = 0; row < dataset.rows(); ++row) firsts_.push_back(firsts_.back() + 2 * dataset.size_of(row).pairs);
  forget();
}

void ReferenceScores::forget() { values_.assign(firsts_.back(), std::numeric_limits<double>::quiet_NaN()); }

bool ReferenceScores::has(int64_t row) const { return !std::isnan(values_[firsts_[row]]); }

std::vector<double> ReferenceScores::of(std::span<const int64_t> rows) const {
  std::vector<double> scores;
  for (const int64_t row : rows) {
    if (!has(row)) fail("the reference has not scored row ", row);
    scores.insert(scores.end(), values_.begin() + firsts_[row], values_.begin() + firsts_[row + 1]);
  }
  return scores;
}

void ReferenceScores::set(std::span<const int64_t> rows, std::span<const double> scores) {
  for (const int64_t row : rows) {
    const size_t count = firsts_[row + 1] - firsts_[row];
    std::ranges::copy(scores.first(count), values_.begin() + firsts_[row]);
    scores = scores.subspan(count);
  }
}

}  // namespace longhaul::train

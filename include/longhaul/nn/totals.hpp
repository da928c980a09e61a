#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/base/mean.hpp"

namespace longhaul::nn {

// What a pass over some rows adds up, in float64 on the device. The ranks' totals are summed at its end, so each term
// is added on one rank only.
class Totals {
 public:
  enum Slot : int64_t { kLoss, kCorrect, kGradientSquares, kSlots };

  // All ranks name the same metrics, in the same order.
  Totals(std::vector<std::string> metrics, at::Device place);

  // These add the sum of `terms`. A metric's `count` is what that sum is to be divided by.
  void add(Slot slot, const at::Tensor& terms) const;
  void add(std::string_view metric, const at::Tensor& terms, double count) const;

  // The slots, then each metric's sum and count.
  const at::Tensor& values() const { return values_; }

  // From values() summed over the ranks.
  Metrics metrics(std::span<const double> sums) const;

 private:
  std::vector<std::string> metrics_;
  at::Tensor values_;
};

}  // namespace longhaul::nn

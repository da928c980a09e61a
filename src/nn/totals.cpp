#include "longhaul/nn/totals.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::nn {

Totals::Totals(std::vector<std::string> metrics, at::Device place)
    : metrics_(std::move(metrics)),
      values_(at::zeros({kSlots + 2 * std::ssize(metrics_)}, at::device(place).dtype(at::kDouble))) {}

void Totals::add(Slot slot, const at::Tensor& terms) const { values_[slot].add_(terms.sum(at::kDouble)); }

void Totals::add(std::string_view metric, const at::Tensor& terms, double count) const {
  const auto found = std::ranges::find(metrics_, metric);
  if (found == metrics_.end()) fail("the metric ", metric, " was not declared");
  const int64_t first = kSlots + 2 * (found - metrics_.begin());
  values_[first].add_(terms.sum(at::kDouble));
  values_[first + 1].add_(count);
}

Metrics Totals::metrics(std::span<const double> sums) const {
  Metrics means;
  for (size_t index = 0; index < metrics_.size(); ++index) {
    const Mean mean{.sum = sums[kSlots + 2 * index], .count = sums[kSlots + 2 * index + 1]};
    if (mean.count > 0) means[metrics_[index]] = mean;
  }
  return means;
}

}  // namespace longhaul::nn

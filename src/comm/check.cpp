#include "longhaul/comm/check.hpp"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <functional>

#include "longhaul/base/stopwatch.hpp"

#include "comm/checked_group.hpp"

namespace longhaul::comm {
namespace {

constexpr int timed_runs = 3;

// Values differ by position and by rank. They and their sums are whole numbers below 256, which bfloat16 adds exactly
// in any order.
class Pattern {
 public:
  Pattern(int64_t count, int ranks, const at::TensorOptions& options)
      : positions_(at::arange(count, options.dtype(at::kInt))), ranks_(ranks), options_(options) {}

  // What a rank sends.
  Tensor moved(int rank) const { return positions_.remainder(251).add_(rank * 7).remainder_(251).to(options_); }

  // What a rank adds: the ranks take turns along the tensor, so that at most `adders` of them add to one element.
  Tensor term(int rank) const {
    const Tensor turn = positions_.add(rank).remainder_(ranks_);
    return positions_.remainder(13).add_(turn).add_(1).mul_(turn.lt(adders)).to(options_);
  }

  Tensor sum() const {
    const int count = std::min(ranks_, adders);
    return positions_.remainder(13).mul_(count).add_(count * (count + 1) / 2).to(options_);
  }

 private:
  static constexpr int adders = 8;
  Tensor positions_;
  int ranks_;
  at::TensorOptions options_;
};

}  // namespace

std::vector<CollectiveCheck> check_collectives(Transport& transport, Group& group, const kernels::Device& device,
                                               int64_t bytes) {
  const int rank = group.rank(), size = group.size();
  std::vector<CollectiveCheck> checks;
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const auto options = at::TensorOptions(device.place()).dtype(type);
    const int64_t count = std::max<int64_t>(1, bytes / static_cast<int64_t>(at::elementSize(type)) / size) * size;
    const Pattern pattern(count, size, options);
    const auto part = [&](const Tensor& whole, int index) { return part_of(whole, index, size); };

    // `traffic` is the share of the whole tensor that a rank sends.
    const auto check = [&](const char* name, double traffic, const Tensor& result, const Tensor& expected,
                           const std::function<Pending()>& run) {
      run().wait();
      const Tensor wrong = result.ne(expected).any().to(at::kFloat).view(1);
      group.all_reduce(wrong).wait();
      transport.synchronize();
      // A broken sum must not hide this rank's own finding.
      const bool passed = wrong.item<float>() == 0 && result.equal(expected);

      const Stopwatch watch;
      for (int i = 0; i < timed_runs; ++i) run().wait();
      transport.synchronize();
      const double sent = traffic * static_cast<double>(count * result.element_size()) * timed_runs;
      checks.push_back(
          {std::string(name) + (type == at::kFloat ? " float32" : " bfloat16"), passed, sent / watch.seconds()});
    };

    const double others = (size - 1.0) / size;
    const Tensor sent = pattern.moved(rank), result = pattern.term(rank), expected = pattern.sum();
    check("all_reduce", 2 * others, result, expected, [&] { return group.all_reduce(result); });

    const Tensor terms = pattern.term(rank), own = part(result.fill_(-1), rank);
    check("reduce_scatter", others, own, part(expected, rank), [&] { return group.reduce_scatter(own, terms); });

    for (int from = 0; from < size; ++from) part(expected, from).copy_(part(pattern.moved(from), rank));
    check("all_to_all", others, result.fill_(-1), expected, [&] { return group.all_to_all(result, sent); });

    for (int from = 0; from < size; ++from) part(expected, from).copy_(part(pattern.moved(from), 0));
    check("all_gather", others, result.fill_(-1), expected, [&] { return group.all_gather(result, part(sent, 0)); });

    if (size == 1) continue;
    const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    check("exchange", 1, result.fill_(-1), pattern.moved(previous),
          [&] { return group.exchange({{next, sent}}, {{previous, result}}); });
  }
  return checks;
}

}  // namespace longhaul::comm

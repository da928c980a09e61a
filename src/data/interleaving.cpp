#include "data/interleaving.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "longhaul/base/error.hpp"

#include "base/json.hpp"

namespace longhaul::data {
namespace {

constexpr double kMostGrowth = 100;  // of an epoch over the records that there are; the copies are held in memory

}  // namespace

std::vector<int64_t> interleaved_counts(const std::vector<int64_t>& sizes, const RunConfig& config) {
  const std::vector<double>& shares = config.interleave_prob;
  std::vector<double> ends(sizes.size());
  for (size_t at = 0; at < sizes.size(); ++at) ends[at] = static_cast<double>(sizes[at]) / shares.at(at);
  const double end = exhausts_all(config) ? std::ranges::max(ends) : std::ranges::min(ends);
  const double epoch = end * std::accumulate(shares.begin(), shares.end(), 0.0);
  const int64_t records = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (epoch > kMostGrowth * static_cast<double>(records)) {
    refuse("interleave_prob: with stopping_strategy: all_exhausted, an epoch would have ", fixed(epoch, 0),
           " records, more than ", kMostGrowth, " times the ", with_commas(records),
           " that there are; even out the shares, or take fewer of the largest dataset with #N");
  }
  std::vector<int64_t> counts(sizes.size());
  for (size_t at = 0; at < sizes.size(); ++at) {
    counts[at] = static_cast<int64_t>(std::ceil(end * shares[at] * (1 - 1e-14)));  // 10 / 0.1 * 0.9 is to be 90
  }
  return counts;
}

std::vector<int64_t> interleaved_order(const std::vector<int64_t>& counts) {
  std::vector<double> times;
  for (const int64_t count : counts) {
    for (int64_t item = 0; item < count; ++item)
      times.push_back(static_cast<double>(item) / static_cast<double>(count));
  }
  std::vector<int64_t> order(times.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t item) { return times[item]; });
  return order;
}

void refuse_to_interleave_empty(const std::string& dataset) {
  refuse("interleave_prob: ", dataset, " has no record, and so cannot give its share");
}

void hash_interleaving(const RunConfig& config, Hasher& hasher) {
  if (interleaves(config)) hasher.field(Json(config.interleave_prob).dump()).field(config.stopping_strategy);
}

}  // namespace longhaul::data

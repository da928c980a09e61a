#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "longhaul/data/dataset.hpp"
#include "longhaul/data/sources.hpp"

namespace longhaul::data {

// Which records of one source a split takes, and how often: `path#N` and split_dataset_ratio.
// Runs resume on the result, so it must never change.
class Selection {
 public:
  // Counts the source's records, unless all, or the first so many, are taken once.
  Selection(const DataSource& source, const RunConfig& config, Split split);

  // How often the record with this number, from 0, is taken.
  int64_t copies(int64_t record) const {
    if (!counted_) return is_past_last(record) ? 0 : 1;
    if (record >= std::ssize(ranks_)) return 0;
    const int64_t place = ranks_[record] - first_;
    return place < 0 || place >= pool_ ? 0 : taken_ / pool_ + (place < taken_ % pool_ ? 1 : 0);
  }

  // For interleaving: how many records it takes, copies included; and taking fewer of those, or them more often.
  int64_t size() const { return taken_; }
  void resize(int64_t count) {
    pool_ = std::min(pool_, taken_);
    taken_ = count;
  }

  bool is_past_last(int64_t record) const { return record >= end_; }

 private:
  bool counted_ = false;
  int64_t end_ = INT64_MAX;
  std::vector<int64_t> ranks_;                // each record's place in a seeded order
  int64_t first_ = 0, pool_ = 0, taken_ = 0;  // the split cycles through `pool_` places from `first_`
};

}  // namespace longhaul::data

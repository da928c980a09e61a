#include "data/selection.hpp"

#include <algorithm>
#include <numeric>

#include "longhaul/base/error.hpp"
#include "longhaul/base/progress.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/record_reader.hpp"

#include "data/interleaving.hpp"

namespace longhaul::data {
namespace {

constexpr uint64_t kSelectionStream = 0x73656c656374;  // keeps this order apart from the shuffle of samples

int64_t count_records(const DataSource& source, const Columns& columns) {
  int64_t count = 0;
  log::Progress progress("data: counting the records of " + source.name, log::Progress::kBytes, bytes_of(source.files));
  const OnRead on_read = [&](int64_t bytes) { progress.add(bytes); };
  for (const std::filesystem::path& file : source.files) {
    for (const auto reader = open_records(file, {}, columns, on_read); reader->next(); ++count)
      cluster::throw_if_stopping();
  }
  return count;
}

}  // namespace

Selection::Selection(const DataSource& source, const RunConfig& config, Split split) {
  if (config.streaming && split == Split::training) {
    end_ = source.count.value_or(end_);
    return;
  }
  counted_ = source.count || config.split_dataset_ratio > 0 || (split == Split::training && interleaves(config));
  if (!counted_) return;
  const int64_t records = count_records(source, Columns(config.columns));
  const int64_t wanted = source.count.value_or(records), distinct = std::min(records, wanted);
  if (config.dataset_shuffle) {
    ranks_ = random_permutation(random_bits(config.data_seed, kSelectionStream), records);
  } else {
    ranks_.resize(records);
    std::iota(ranks_.begin(), ranks_.end(), 0);
  }
  if (config.split_dataset_ratio == 0 || records == 0) {
    pool_ = records;
    taken_ = split == Split::validation || records == 0 ? distinct : wanted;
    return;
  }
  if (distinct == 1) {
    refuse("split_dataset_ratio: ", source.name, " gives 1 record, which cannot be both trained on and held out; ",
           "use val_dataset instead");
  }
  const auto share = static_cast<int64_t>(static_cast<double>(distinct) * config.split_dataset_ratio);
  const int64_t held_out = std::clamp<int64_t>(share, 1, distinct - 1);
  if (split == Split::validation) {
    first_ = records - held_out;
    pool_ = taken_ = held_out;
  } else {
    pool_ = records - held_out;
    taken_ = wanted - held_out;
  }
}

}  // namespace longhaul::data

#include "data/stream/kept_records.hpp"

#include <utility>

#include "data/in_parallel.hpp"

namespace longhaul::data::stream {

void KeptRecords::encode_more() {
  try {
    for (size_t bytes = 0; pass_.wants_more(std::ssize(items_), bytes);) {
      RecordPlace place{buffer_.position(), buffer_.share_given()};
      std::optional<RawRecord> record = buffer_.next();
      if (!record) break;
      place.share_after = buffer_.share_given();
      bytes += record->bytes() + sizeof(Item);
      items_.push_back({std::move(*record), std::move(place)});
    }
  } catch (...) {
    read_failure_ = std::current_exception();
  }
  in_parallel(items_.size(), pass_.threads, [&](size_t index) {
    pass_.pulse.throw_if_cancelled();
    Item& item = items_[index];
    item.attempt = pass_.maker.encode(item.record);
    return !item.attempt.fatal;
  });
}

std::optional<KeptRecord> KeptRecords::next() {
  while (true) {
    if (items_.empty() && !read_failure_) encode_more();
    if (items_.empty()) break;
    Item item = std::move(items_.front());
    items_.pop_front();
    std::vector<Sample> samples = pass_.maker.keep(std::move(item.attempt), item.record.place());
    if (!samples.empty()) return KeptRecord{std::move(samples), std::move(item.place)};
  }
  if (read_failure_) std::rethrow_exception(read_failure_);
  const Tally& tally = pass_.maker.tally();
  if (is_whole_pass_ && tally.targets == 0) {
    refuse("dataset: the stream of ", join(pass_.corpus.config.dataset), " has no target to train on. Of ",
           counted(tally.records, "record"), tally.records == 0 ? ", none is left" : ": ", tally.reasons_in_short());
  }
  return std::nullopt;
}

}  // namespace longhaul::data::stream

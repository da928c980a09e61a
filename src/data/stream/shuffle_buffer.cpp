#include "data/stream/shuffle_buffer.hpp"

#include <utility>

#include "longhaul/base/random.hpp"

namespace longhaul::data::stream {
namespace {

constexpr int64_t kRecordsBetweenMarks = 64;

}  // namespace

ShuffleBuffer::ShuffleBuffer(const Pass& pass, const ShufflePosition& from)
    : pass_(pass),
      mixer_(pass, *from.refill_from),
      capacity_(pass.corpus.config.dataset_shuffle ? pass.corpus.config.shuffle_buffer_size : 1),
      given_(from.given),
      marks_{{from.refill_from->records, {from.refill_from}}} {
  RawRecord given_before;
  while (mixer_.position().records - given_ < capacity_ && read_one(given_before)) {
  }
}

bool ShuffleBuffer::read_one(RawRecord& displaced) {
  const int64_t number = mixer_.position().records;
  const int64_t mark = number - number % kRecordsBetweenMarks;
  std::shared_ptr<const MixerPosition> before;
  if (!marks_.contains(mark)) before = std::make_shared<MixerPosition>(mixer_.position());
  std::optional<RawRecord> record = mixer_.next();
  if (!record) return false;
  ++marks_.try_emplace(mark, Mark{before}).first->second.held;

  const uint64_t slot = number < capacity_ ? number : random_bits(pass_.key(Pass::Shuffle::slots), number) % capacity_;
  if (slot >= slots_.size()) slots_.resize(slot + 1);
  Slot old = std::exchange(slots_[slot], {std::move(*record), mark});
  if (old.mark >= 0 && --marks_.at(old.mark).held == 0) marks_.erase(old.mark);
  displaced = std::move(old.record);
  return true;
}

std::optional<RawRecord> ShuffleBuffer::next() {
  RawRecord record;
  if (!read_one(record)) {
    const int64_t held = std::ssize(slots_), drained = given_ - (mixer_.position().records - held);
    if (drained >= held) return std::nullopt;
    if (draining_order_.empty()) draining_order_ = random_permutation(pass_.key(Pass::Shuffle::draining), held);
    record = std::move(slots_[draining_order_[drained]].record);
  }
  ++given_;
  return record;
}

double ShuffleBuffer::share_given() const {
  if (given_ == 0) return 0;
  return mixer_.share_read() * static_cast<double>(given_) / static_cast<double>(mixer_.position().records);
}

}  // namespace longhaul::data::stream

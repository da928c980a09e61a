#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "data/stream/mixer.hpp"

namespace longhaul::data::stream {

// Each record that is read takes a slot, and the one that was there is given out. The slot depends only on the
// record's number, so reading again from the oldest record in the buffer restores it, with nothing tokenized.
class ShuffleBuffer {
 public:
  ShuffleBuffer(const Pass& pass, const ShufflePosition& from);

  std::optional<RawRecord> next();
  ShufflePosition position() const { return {marks_.begin()->second.position, given_}; }
  double share_given() const;

 private:
  struct Slot {
    RawRecord record;
    int64_t mark = -1;  // none while the slot is empty
  };
  // The mixer's position is noted every few records, and kept while any of those is in the buffer.
  struct Mark {
    std::shared_ptr<const MixerPosition> position;
    int64_t held = 0;
  };

  // False at the end of the pass.
  bool read_one(RawRecord& displaced);

  const Pass& pass_;
  Mixer mixer_;
  int64_t capacity_, given_;
  std::vector<Slot> slots_;
  std::map<int64_t, Mark> marks_;  // by the records before them
  std::vector<int64_t> draining_order_;
};

}  // namespace longhaul::data::stream

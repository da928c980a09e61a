#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/data/sample_maker.hpp"

#include "data/stream/corpus.hpp"
#include "data/stream/position.hpp"

namespace longhaul::data::stream {

// What the stages of one pass share.
struct Pass {
  const Corpus& corpus;
  SampleMaker& maker;
  Pulse& pulse;
  int threads;
  int64_t number;

  // The random key of one of the pass's shuffles.
  enum class Shuffle { files, slots, draining, rows };
  uint64_t key(Shuffle shuffle) const;

  // Whether the threads want more to encode at once than these records, of so many bytes.
  bool wants_more(int64_t records, size_t bytes) const {
    return records < threads || bytes < (size_t{1} << 18U) * threads;
  }
};

// One pass's records. The sources are dealt to lanes, each of which reads one file at a time, and the lane that is
// furthest behind gives the next record, so that all end together. Without dataset_shuffle there is one lane.
// Under interleave_prob each source has a lane, which starts again when it ends, and is behind by its share of records.
class Mixer {
 public:
  Mixer(const Pass& pass, MixerPosition from);

  std::optional<RawRecord> next();
  const MixerPosition& position() const { return position_; }
  double share_read() const;  // an estimate that never falls, and is 1 once next() has found the end

 private:
  struct Leg {
    const Corpus::Source* source;
    std::vector<const Corpus::File*> files;
    int64_t least_record_bytes = 0;  // so that the N of path#N count for all the source
  };
  struct Lane {
    std::vector<Leg> legs;
    int64_t expected_bytes = 0;
    std::unique_ptr<RecordReader> reader;
  };

  void add_leg(size_t source, Lane& lane) const;
  double progress_of(size_t lane) const;
  bool has_ended(size_t lane) const;
  std::optional<size_t> furthest_behind() const;
  std::optional<size_t> next_due() const;
  std::optional<RawRecord> advance(Lane& lane, LanePosition& place);

  const Pass& pass_;
  bool interleaves_;
  std::vector<Lane> lanes_;
  MixerPosition position_;
};

}  // namespace longhaul::data::stream

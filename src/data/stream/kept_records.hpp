#pragma once

#include <deque>
#include <exception>
#include <optional>
#include <vector>

#include "data/stream/shuffle_buffer.hpp"

namespace longhaul::data::stream {

// Where in the pass a record lies.
struct RecordPlace {
  ShufflePosition before;
  double share_before = 0, share_after = 0;
};

struct KeptRecord {
  std::vector<Sample> samples;  // at least one
  RecordPlace place;
};

// The shuffled records as samples. They are tokenized some at a time on several threads, but counted, dropped and
// refused one by one, so that nothing depends on how many those are.
class KeptRecords {
 public:
  KeptRecords(const Pass& pass, const ShufflePosition& from)
      : pass_(pass), buffer_(pass, from), is_whole_pass_(from.given == 0) {}

  // Refuses a whole pass that had no target.
  std::optional<KeptRecord> next();

 private:
  struct Item {
    RawRecord record;
    RecordPlace place;
    Attempt attempt;
  };

  void encode_more();

  const Pass& pass_;
  ShuffleBuffer buffer_;
  bool is_whole_pass_;
  std::deque<Item> items_;
  std::exception_ptr read_failure_;  // what stopped the reading after the items
};

}  // namespace longhaul::data::stream

#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "longhaul/data/record_reader.hpp"

// Places in a pass, one kind for each stage. The defaults are the start of the pass.
namespace longhaul::data::stream {

struct LanePosition {
  int64_t source = 0, file = 0;  // counted in the order in which the lane reads them
  ReadPosition at;
  int64_t taken = 0;  // records of this source
  int64_t bytes = 0;  // what all the lane's records have counted for
  int64_t given = 0;  // under interleave_prob, all its records. It then has one source, and `source` counts its rounds
};

struct MixerPosition {
  int64_t records = 0;
  std::vector<LanePosition> lanes;
};

struct ShufflePosition {
  // At or before the oldest record in the buffer.
  std::shared_ptr<const MixerPosition> refill_from = std::make_shared<MixerPosition>();
  int64_t given = 0;
};

struct RowPosition {
  ShufflePosition window;      // before the window's first record
  int64_t skipped_tokens = 0;  // of that record, which the window before has concatenated
  int64_t rows_given = 0;
};

// What a checkpoint keeps of a stream.
struct Position {
  std::string recipe;  // a digest of all that `rows` depends on
  RowPosition rows;
  std::set<int32_t> stop_tokens;
  bool has_chats = false;
  double share = 0;       // StreamBatch::share
  uint64_t pictures = 0;  // WindowPacker::pictures
};

std::string to_text(const Position& position);

// Empty text is the start of a pass. Refuses a newer format.
Position parse_position(const std::string& text);

}  // namespace longhaul::data::stream

#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/plan/packing.hpp"

#include "data/stream/kept_records.hpp"

namespace longhaul::data::stream {

// How many rows' worth of samples are packed together.
int64_t window_rows(int64_t row_length);

// One pass's rows. Samples are gathered until they would fill window_rows(), and packed as a prepared dataset's are.
// A window depends only on where it starts, so resuming tokenizes just one again.
class WindowPacker {
 public:
  WindowPacker(const Pass& pass, const RowPosition& from);

  bool has_row();  // may pack the next window
  Row take_row();

  // After the row that was taken last; has_row() may move both on.
  const RowPosition& position() const { return position_; }
  double share_given() const;
  uint64_t pictures() const { return pictures_; }  // a digest of the window's; 0 if it has none

 private:
  void pack_next_window();
  Piece first_piece_left() const;
  void drop_packed_samples();
  bool gather();

  const Pass& pass_;
  KeptRecords records_;
  RowPosition position_;
  std::vector<Sample> samples_;
  std::vector<RecordPlace> places_;  // one a sample
  Packing packing_;
  std::vector<int64_t> order_;  // the rows of packing_ that this window gives
  bool is_last_window_ = false;
  uint64_t pictures_ = 0;
};

}  // namespace longhaul::data::stream

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "longhaul/data/stream.hpp"

#include "data/stream/window_packer.hpp"

namespace longhaul::data::stream {

// A stream's batches, pass after pass, in one process. `corpus` and `pulse` must outlive it.
class BatchMaker {
 public:
  BatchMaker(const Corpus& corpus, Pulse& pulse, const StreamStart& from, int64_t batch_rows, int threads);

  StreamBatch next();  // must not be called again once it has thrown

 private:
  void check_first_records() const;
  void check_window();
  void open_pass();
  void note_endings(StreamBatch& batch);
  void note_tally(StreamBatch& batch);

  SampleMaker maker_;
  Pass pass_;
  int64_t batch_rows_;
  Position position_;
  std::optional<WindowPacker> packer_;
  std::string chat_template_;
  bool is_resumed_pass_ = false, has_told_whole_pass_ = false;
  int64_t records_for_news_ = 1000;
};

}  // namespace longhaul::data::stream

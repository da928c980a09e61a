#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <thread>

#include "longhaul/data/stream.hpp"

#include "data/stream/corpus.hpp"

namespace longhaul::data::stream {

// Makes batches on a thread of its own, up to a window's rows or two batches ahead.
class ReadAhead {
 public:
  ReadAhead(std::shared_ptr<const Corpus> corpus, const StreamStart& from, int64_t batch_rows, int threads);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  // Whether a batch is ready within that time. Throws the reader's failure once the batches before it are taken.
  bool wait(double seconds) const;

  // Neither waits nor throws.
  std::optional<StreamBatch> take();

  int64_t records_read() const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace longhaul::data::stream

#include "data/encoded_source.hpp"

#include <future>
#include <utility>

#include "longhaul/cluster/agree.hpp"

#include "data/in_parallel.hpp"

namespace longhaul::data {
namespace {

constexpr size_t kBatchBytesPerThread = size_t{1} << 20U;

struct Item {
  RawRecord raw;
  int64_t copies = 0;
  Attempt attempt;
};

struct Batch {
  std::vector<Item> items;
  std::exception_ptr read_failure;  // what stopped the reading after the items
  int64_t file_bytes = 0;
};

// A batch may span files, so that many small ones keep the threads busy too.
class BatchReader {
 public:
  BatchReader(const DataSource& source, const Selection& selection, const SampleMaker& maker)
      : source_(source), selection_(selection), maker_(maker) {}

  Batch read(int threads) {
    Batch batch;
    try {
      size_t bytes = 0;
      while (file_ < source_.files.size() && !selection_.is_past_last(records_) &&
             (bytes < kBatchBytesPerThread * threads || std::ssize(batch.items) < threads)) {
        cluster::throw_if_stopping();
        if (!reader_) reader_ = maker_.open(source_.files[file_], {}, [this](int64_t more) { file_bytes_ += more; });
        std::optional<RawRecord> raw = reader_->next();
        if (!raw) {
          reader_.reset();
          ++file_;
        } else if (const int64_t copies = selection_.copies(records_++); copies > 0) {
          bytes += raw->bytes() + sizeof(Item);
          raw->file = &source_.files[file_];
          batch.items.push_back({.raw = std::move(*raw), .copies = copies});
        }
      }
    } catch (...) {
      batch.read_failure = std::current_exception();
    }
    batch.file_bytes = std::exchange(file_bytes_, 0);
    return batch;
  }

 private:
  const DataSource& source_;
  const Selection& selection_;
  const SampleMaker& maker_;
  std::unique_ptr<RecordReader> reader_;
  size_t file_ = 0;
  int64_t records_ = 0, file_bytes_ = 0;
};

void encode_items(std::vector<Item>& items, const SampleMaker& maker, int threads) {
  in_parallel(items.size(), threads, [&](size_t at) {
    cluster::throw_if_stopping();
    items[at].attempt = maker.encode(items[at].raw);
    return !items[at].attempt.fatal;
  });
}

}  // namespace

bool encode_source(const DataSource& source, const Selection& selection, const SampleMaker& maker, int threads,
                   const AttemptSink& sink, log::Progress& progress) {
  BatchReader reader(source, selection, maker);
  const auto read_ahead = [&] { return std::async(std::launch::async, [&] { return reader.read(threads); }); };
  for (std::future<Batch> ahead = read_ahead(); ahead.valid();) {
    Batch batch = ahead.get();
    if (!batch.items.empty() && !batch.read_failure) ahead = read_ahead();
    encode_items(batch.items, maker, threads);
    for (Item& item : batch.items) {
      if (!sink(std::move(item.attempt), item.raw.place(), item.copies)) return false;
    }
    progress.add(batch.file_bytes);
    if (batch.read_failure) std::rethrow_exception(batch.read_failure);
  }
  return true;
}

}  // namespace longhaul::data

#include "data/stream/read_ahead.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "data/stream/batch_maker.hpp"

namespace longhaul::data::stream {
namespace {

constexpr std::chrono::seconds kClosingTime{5};

}  // namespace

struct ReadAhead::Queue {
  // Only a failure or a cancellation ends it.
  void fill(const Corpus& corpus, const StreamStart& from, int64_t batch_rows, int threads) {
    const int64_t most = std::max<int64_t>(2, window_rows(corpus.row_length()) / batch_rows);
    try {
      BatchMaker maker(corpus, pulse, from, batch_rows, threads);
      while (true) {
        StreamBatch batch = maker.next();
        std::unique_lock lock(mutex);
        batches.push_back(std::move(batch));
        changed.notify_all();
        changed.wait(lock, [&] { return std::ssize(batches) < most || pulse.cancelled; });
        pulse.throw_if_cancelled();
      }
    } catch (...) {
      const std::scoped_lock lock(mutex);
      ending = std::current_exception();
      changed.notify_all();
    }
  }

  Pulse pulse;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<StreamBatch> batches;
  std::exception_ptr ending;
};

ReadAhead::ReadAhead(std::shared_ptr<const Corpus> corpus, const StreamStart& from, int64_t batch_rows, int threads)
    : queue_(std::make_shared<Queue>()),
      thread_([queue = queue_, corpus = std::move(corpus), from, batch_rows, threads] {
        queue->fill(*corpus, from, batch_rows, threads);
      }) {}

// A thread that is stuck in a file system must not keep the job from ending; it shares all that it uses.
ReadAhead::~ReadAhead() {
  std::unique_lock lock(queue_->mutex);
  queue_->pulse.cancelled = true;
  queue_->changed.notify_all();
  const bool has_ended = queue_->changed.wait_for(lock, kClosingTime, [&] { return queue_->ending != nullptr; });
  lock.unlock();
  if (has_ended) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

bool ReadAhead::wait(double seconds) const {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait_for(lock, std::chrono::duration<double>(seconds),
                           [&] { return !queue_->batches.empty() || queue_->ending; });
  if (queue_->batches.empty() && queue_->ending) std::rethrow_exception(queue_->ending);
  return !queue_->batches.empty();
}

std::optional<StreamBatch> ReadAhead::take() {
  const std::scoped_lock lock(queue_->mutex);
  if (queue_->batches.empty()) return std::nullopt;
  StreamBatch batch = std::move(queue_->batches.front());
  queue_->batches.pop_front();
  queue_->changed.notify_all();
  return batch;
}

int64_t ReadAhead::records_read() const { return queue_->pulse.records_read; }

}  // namespace longhaul::data::stream

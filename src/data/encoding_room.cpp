#include "data/encoding_room.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "text/tokenizer/limits.hpp"

namespace longhaul::data {
namespace {

constexpr size_t kSmallRecordBytes = size_t{1} << 20U;  // up to which a record takes no lock

struct Room {
  std::mutex mutex;
  std::condition_variable freed;
  size_t bytes_left = text::kMaxTextBytes;
};

Room& shared_room() {
  static Room room;
  return room;
}

}  // namespace

EncodingRoom::EncodingRoom(size_t record_bytes)
    : bytes_(record_bytes <= kSmallRecordBytes ? 0 : std::min(record_bytes, text::kMaxTextBytes)) {
  if (bytes_ == 0) return;
  Room& room = shared_room();
  std::unique_lock lock(room.mutex);
  room.freed.wait(lock, [&] { return room.bytes_left >= bytes_; });
  room.bytes_left -= bytes_;
}

EncodingRoom::~EncodingRoom() {
  if (bytes_ == 0) return;
  Room& room = shared_room();
  const std::scoped_lock lock(room.mutex);
  room.bytes_left += bytes_;
  room.freed.notify_all();
}

}  // namespace longhaul::data

#pragma once

#include <cstddef>

namespace longhaul::data {

// Held while a record is encoded. Large records wait for one another, so that any number of threads takes about the
// memory that the largest text allowed would take alone.
class EncodingRoom {
 public:
  explicit EncodingRoom(size_t record_bytes);
  EncodingRoom(const EncodingRoom&) = delete;
  EncodingRoom& operator=(const EncodingRoom&) = delete;
  ~EncodingRoom();

 private:
  size_t bytes_;
};

}  // namespace longhaul::data

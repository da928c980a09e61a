#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>

#include "longhaul/io/files.hpp"
#include "longhaul/plan/picture.hpp"

namespace longhaul::data::pictures {

// Keeps the pictures that a dataset holds in a nameless file while it is packed: together they may not fit in memory.
class Spill {
 public:
  explicit Spill(std::filesystem::path beside) : beside_(std::move(beside)) {}

  // Their bytes are then mapped from the file, for as long as any copy lives.
  void move_out(std::span<Picture> pictures);

 private:
  void map_next_window(int64_t least_bytes);

  std::filesystem::path beside_;
  std::optional<io::File> file_;
  std::shared_ptr<const void> window_;
  int64_t window_begin_ = 0, window_end_ = 0, end_ = 0;
};

}  // namespace longhaul::data::pictures

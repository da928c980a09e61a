#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace longhaul::rundir {

// Removes the lines after `step`, which are all for step 0, but not those that another program wrote. It reads only
// what it removes, and needs no free space. A missing file is an empty log.
void cut_log(const std::filesystem::path& file, int64_t step);

// Appends all of the bytes or none.
void append_whole(const std::filesystem::path& file, std::string_view bytes);

// Appends whole lines or nothing. What finds no room is kept for the next try.
class LogWriter {
 public:
  explicit LogWriter(std::filesystem::path file) : file_(std::move(file)) {}

  void move_to(std::filesystem::path file) { file_ = std::move(file); }
  void add(const std::string& line);
  void flush(bool durable);

 private:
  std::filesystem::path file_;
  std::string waiting_;
};

}  // namespace longhaul::rundir

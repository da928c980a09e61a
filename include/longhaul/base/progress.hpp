#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "longhaul/base/stopwatch.hpp"

namespace longhaul::log {

// Tells how far long work is, in plain lines, which serve a terminal and a log file alike. Short work says nothing:
// the first line comes after 2 seconds, or LONGHAUL_PROGRESS_SECONDS, and the gaps double up to 30 times that.
class Progress {
 public:
  static constexpr const char* kBytes = "byte";

  // `total` counts in `unit`s, and is 0 if unknown.
  Progress(std::string work, std::string unit, int64_t total = 0);

  // Any thread may.
  void add(int64_t done);

  // The line that is due when the work has taken `seconds`; else empty.
  std::string line_at(double seconds, int64_t done);

 private:
  std::string work_, unit_;
  int64_t total_, done_ = 0;
  double first_gap_, due_;
  Stopwatch watch_;
  std::mutex mutex_;
};

}  // namespace longhaul::log

#include "longhaul/base/progress.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "longhaul/base/log.hpp"

namespace longhaul::log {
namespace {

constexpr double kFirstGapSeconds = 2, kLongestGap = 30;  // the second in first gaps

double read_first_gap() {
  const char* text = std::getenv("LONGHAUL_PROGRESS_SECONDS");
  const double seconds = text != nullptr ? std::strtod(text, nullptr) : 0;
  return seconds > 0 ? seconds : kFirstGapSeconds;
}

}  // namespace

Progress::Progress(std::string work, std::string unit, int64_t total)
    : work_(std::move(work)), unit_(std::move(unit)), total_(total), first_gap_(read_first_gap()), due_(first_gap_) {}

void Progress::add(int64_t done) {
  const std::scoped_lock lock(mutex_);
  done_ += done;
  if (const std::string text = line_at(watch_.seconds(), done_); !text.empty()) line(text);
}

std::string Progress::line_at(double seconds, int64_t done) {
  if (seconds < due_ || done <= 0) return "";
  due_ = seconds + std::min(seconds, kLongestGap * first_gap_);
  const auto amount = [&](int64_t count) {
    return unit_ == kBytes ? format_bytes(static_cast<double>(count)) : counted(count, unit_);
  };
  if (done > total_) return str(work_, ": ", amount(done), " in ", format_duration(seconds));
  const double share = static_cast<double>(done) / static_cast<double>(total_);
  return str(work_, ": ", static_cast<int>(100 * share), "% of ", amount(total_), " in ", format_duration(seconds),
             done < total_ ? str(", about ", format_duration(seconds / share - seconds), " left") : "");
}

}  // namespace longhaul::log

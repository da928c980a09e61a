#pragma once

#include <mutex>
#include <string>

namespace longhaul::train {

// Progress on standard output: one line rewritten in place on a terminal, and plain lines anywhere else.
class ProgressLine {
 public:
  explicit ProgressLine(bool shown);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { finish(); }

  // Away from a terminal, only a logged step is printed.
  void show(const std::string& text, bool logged);

  // Ends the line, so that a message can follow. Any thread may.
  void finish();

 private:
  bool shown_, in_place_, open_ = false;
  std::mutex mutex_;
};

}  // namespace longhaul::train

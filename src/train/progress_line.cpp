#include "train/progress_line.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string_view>
#include <utility>

#include "longhaul/base/text.hpp"

namespace longhaul::train {
namespace {

bool reaches_a_terminal() {
  if (const char* wish = std::getenv("LONGHAUL_PROGRESS")) return std::string_view(wish) == "line";
  if (isatty(STDOUT_FILENO) == 0) return false;
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return true;
  // mpirun gives every rank a pseudo-terminal, so what counts is where its own output goes.
  std::error_code ignored;
  const std::string target = std::filesystem::read_symlink(str("/proc/", getppid(), "/fd/1"), ignored);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

}  // namespace

ProgressLine::ProgressLine(bool shown) : shown_(shown), in_place_(reaches_a_terminal()) {}

void ProgressLine::show(const std::string& text, bool logged) {
  if (!shown_) return;
  const std::scoped_lock lock(mutex_);
  if (in_place_) {
    // Launchers hold back a line until its newline, so there is one; moving up first keeps the cursor on the line.
    std::cout << '\r' << text << "\033[K\033[A\n" << std::flush;
    open_ = true;
  } else if (logged) {
    std::cout << text << '\n' << std::flush;
  }
}

void ProgressLine::finish() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(open_, false)) std::cout << '\n' << std::flush;
}

}  // namespace longhaul::train

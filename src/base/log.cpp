#include "longhaul/base/log.hpp"

#include <atomic>
#include <cstdio>

#include "longhaul/base/terminal.hpp"

namespace longhaul::log {
namespace {
std::atomic<bool> is_muted = false;
}

void mute(bool muted) { is_muted = muted; }

void line(std::string_view text) {
  if (is_muted) return;
  const std::string whole = printable(text) + '\n';  // one write, so that lines of different threads don't mix
  std::fwrite(whole.data(), 1, whole.size(), stderr);
}

}  // namespace longhaul::log

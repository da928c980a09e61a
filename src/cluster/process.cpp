#include "cluster/process.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul::cluster {
namespace {

std::atomic<int> world_rank = 0;
[[maybe_unused]] const double clock_started_by_now = seconds_since_start();

}  // namespace

std::optional<int64_t> environment_number(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr) return std::nullopt;
  char* end = nullptr;
  const int64_t number = std::strtoll(text, &end, 10);
  if (end == text) return std::nullopt;
  return number;
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed host";
}

void set_world_rank(int rank) { world_rank = rank; }

std::string this_rank() { return str("rank ", world_rank.load(), " on ", host_name()); }

void print_error(std::string_view message) { std::fputs(str("error: ", printable(message), '\n').c_str(), stderr); }

double seconds_since_start() {
  using Clock = std::chrono::steady_clock;
  static constinit Clock::time_point start;
  if (start == Clock::time_point()) start = Clock::now();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace longhaul::cluster

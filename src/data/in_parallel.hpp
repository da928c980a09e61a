#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace longhaul::data {

// Calls work(index) for each index below `count`, on up to `threads` threads, the caller's among them. Once a call
// returns false, later indices may be left out, but no earlier one is.
template <class Work>
void in_parallel(size_t count, int threads, const Work& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t index = next++; index < count; index = next++) {
      if (!work(index)) next = count;
    }
  };
  std::vector<std::future<void>> others;
  for (size_t started = 1; started < std::min<size_t>(threads, count); ++started) {
    others.push_back(std::async(std::launch::async, take_turns));
  }
  take_turns();
  for (std::future<void>& other : others) other.get();
}

}  // namespace longhaul::data

#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace longhaul {

// Which of a document's chunks a ring rank holds in its early (0) or late (1) half.
inline int chunk_of(int ring_rank, int half, int ring_size) {
  return half == 0 ? ring_rank : 2 * ring_size - 1 - ring_rank;
}

inline void append_range(std::vector<int64_t>& list, int64_t first, int64_t count) {
  list.resize(list.size() + count);
  std::iota(list.end() - count, list.end(), first);
}

}  // namespace longhaul

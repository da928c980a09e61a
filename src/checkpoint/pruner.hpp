#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>

#include "longhaul/checkpoint/checkpoint.hpp"

#include "checkpoint/folders.hpp"

namespace longhaul::checkpoint {

// Keeps a directory to save_total_limit checkpoints, besides the best and the newest resumable one. It remembers what
// it has seen, so that a save reads no more files with a thousand checkpoints than with two.
class Pruner {
 public:
  explicit Pruner(int64_t total_limit) : total_limit_(std::max<int64_t>(1, total_limit)) {}

  // Counts back from the save just made, so that higher steps, which another run left, neither count nor go.
  void prune(const std::filesystem::path& directory, const Manifest& saved);

 private:
  bool is_ours(const std::filesystem::path& directory, int64_t step);
  Condition condition(const std::filesystem::path& directory, int64_t step);
  int64_t best_saved_step(const std::filesystem::path& directory, const Best& best);

  int64_t total_limit_;
  std::optional<int64_t> most_present_;  // as last listed, plus the saves since
  std::set<int64_t> ours_, weights_only_, never_best_;
};

}  // namespace longhaul::checkpoint

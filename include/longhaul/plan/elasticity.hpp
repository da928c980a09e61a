#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace longhaul {

// What DeepSpeed's `elasticity` section comes to. It depends on the section alone, never on the ranks of a launch.
struct Elasticity {
  int64_t global_batch = 0;
  std::vector<int64_t> micro_batches;
  std::vector<int64_t> even_counts;   // of data ranks: DeepSpeed's "valid GPUs"
  int64_t fewest = 1, most = 1;       // data ranks
  bool overrides_batch_keys = false;  // rather than refusing them

  void check_bounds(int64_t data_ranks) const;  // refuses a count outside them
  int64_t micro_batch_for(int64_t data_ranks) const;
};

// `section` is JSON, or empty. Nothing where the section is absent or not enabled.
std::optional<Elasticity> read_elasticity(const std::string& section);

}  // namespace longhaul

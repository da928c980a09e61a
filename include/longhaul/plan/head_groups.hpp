#pragma once

#include <cstdint>

#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul {

// Ulysses attends to a rank's heads in groups, each while the next arrives and the one before leaves.
class HeadGroups {
 public:
  HeadGroups(const Workload& work, const Mesh& mesh);

  // Of a rank's heads once it has all `tokens`. It divides them, and divides the key/value heads or is a multiple.
  int64_t count(int64_t tokens, int64_t heads, int64_t kv_heads) const;

 private:
  int64_t least_;        // tokens x heads of a group
  bool may_share_keys_;  // a ring would circle them once for each group
};

}  // namespace longhaul

#include "longhaul/plan/head_groups.hpp"

namespace longhaul {
namespace {

// 512 tiles of 128 queries, which keep all of a GPU's multiprocessors busy for several rounds.
constexpr int64_t kLeastOnGpu = 512 * 128;

// These hide three quarters of the exchanges.
constexpr int64_t kMostGroups = 4;

}  // namespace

// A CPU's cores do the copying themselves, so nothing would overlap there.
HeadGroups::HeadGroups(const Workload& work, const Mesh& mesh)
    : least_(work.least_head_group.value_or(work.on_gpu ? kLeastOnGpu : INT64_MAX)),
      may_share_keys_(mesh.size(Axis::ring) == 1) {}

int64_t HeadGroups::count(int64_t tokens, int64_t heads, int64_t kv_heads) const {
  for (int64_t groups = kMostGroups; groups > 1; --groups) {
    const bool divides = heads % groups == 0 && (kv_heads % groups == 0 || (may_share_keys_ && groups % kv_heads == 0));
    if (divides && tokens * (heads / groups) >= least_) return groups;
  }
  return 1;
}

}  // namespace longhaul

#include "kernels/cuda/pinned_pool.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// The host runs ahead of the GPU, and would otherwise pin a second set of offloaded activations.
constexpr int64_t kWorthAWait = 256 << 20;

}  // namespace

PinnedPool::Block PinnedPool::take(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto first = idle_.lower_bound(bytes), end = idle_.upper_bound(2 * bytes);
  auto entry = std::find_if(first, end, [](const auto& idle) { return idle.second.last_use.reached(); });
  if (entry == end && first != end && bytes >= kWorthAWait) {
    entry = first;
    entry->second.last_use.wait();
  }
  if (entry != end) {
    const Block block{entry->second.data.release(), entry->first};
    idle_.erase(entry);
    return block;
  }

  // The new block can do the work of these, so rows of ever-changing lengths leave no heap of sizes behind.
  free_idle(bytes / 2, bytes - 1);
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 16);
  Block block{nullptr, round_up(bytes, std::max<int64_t>(step, 1))};
  const auto pin = [&] { return cudaHostAlloc(&block.data, block.bytes, cudaHostAllocDefault); };
  if (pin() != cudaSuccess) {
    cudaGetLastError();
    free_idle(0, std::numeric_limits<int64_t>::max());
    check(pin(), str("pinning ", block.bytes >> 20, " MiB of host memory (give the job more, or turn off ",
                     "offload_activations or offload_optimizer)")
                     .c_str());
  }
  return block;
}

void PinnedPool::give_back(Block block, cudaStream_t stream) {
  Idle idle{std::unique_ptr<void, Unpin>(block.data), Event(stream)};
  const std::lock_guard lock(mutex_);
  idle_.emplace(block.bytes, std::move(idle));
}

void PinnedPool::free_idle(int64_t least_bytes, int64_t most_bytes) {
  std::erase_if(idle_, [&](const auto& entry) {
    return entry.first >= least_bytes && entry.first <= most_bytes && entry.second.last_use.reached();
  });
}

}  // namespace longhaul::kernels::nvidia

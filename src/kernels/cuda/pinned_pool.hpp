#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "kernels/cuda/event.hpp"

namespace longhaul::kernels::nvidia {

// Large blocks of pinned host memory, kept for reuse because pinning is slow and unpinning waits for the GPU.
// LibTorch's own pool rounds sizes up to a power of two, which may double an offloaded optimizer; this adds at most
// 1/16. Thread-safe. The GPU must be the caller's current device.
class PinnedPool {
 public:
  struct Block {
    void* data = nullptr;
    int64_t bytes = 0;
  };

  Block take(int64_t bytes);

  // The block is handed out again only after the work queued on `stream` so far.
  void give_back(Block block, cudaStream_t stream);

 private:
  struct Unpin {
    void operator()(void* data) const { cudaFreeHost(data); }
  };
  struct Idle {
    std::unique_ptr<void, Unpin> data;
    Event last_use;
  };

  void free_idle(int64_t least_bytes, int64_t most_bytes);

  std::mutex mutex_;
  std::multimap<int64_t, Idle> idle_;  // by size
};

}  // namespace longhaul::kernels::nvidia

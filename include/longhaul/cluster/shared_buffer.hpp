#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "longhaul/cluster/communicator.hpp"

namespace longhaul::cluster {

// Read-only bytes that rank 0 writes and every rank sees: one copy a node, in an MPI shared window. On a node whose
// /dev/shm is too small for them, each rank has a copy of its own.
class SharedBuffer {
 public:
  using Fill = std::function<void(std::span<std::byte>)>;

  // Collective. Whether every node can spare the memory for so many bytes.
  static bool fits(const Communicator& world, const Communicator& node, int64_t size);

  // Collective. `node` is this rank's part of `world`, in the same order. `fill` runs on rank 0 alone and may take any
  // time; if it throws, all ranks throw Agreed.
  SharedBuffer(const Communicator& world, const Communicator& node, std::string_view operation, int64_t size,
               const Fill& fill);

  // Collective, except while unwinding: the window is then left to the end of the process.
  ~SharedBuffer();

  std::span<const std::byte> bytes() const;

 private:
  class Memory;
  std::unique_ptr<Memory> memory_;
};

}  // namespace longhaul::cluster

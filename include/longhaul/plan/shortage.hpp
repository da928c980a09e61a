#pragma once

#include <span>

#include "longhaul/plan/choose.hpp"

// What later launches learn from one that ran out of memory although its estimate fitted.
namespace longhaul {

enum class Memory { gpu, host };

// Bytes of one rank. A CPU rank has no `gpu`.
struct MemoryBytes {
  double gpu = 0, host = 0;

  double of(Memory memory) const { return memory == Memory::gpu ? gpu : host; }
};

// What a launch had, whatever device_memory said, and what its layout was estimated to need.
struct MemoryUse {
  int ranks = 0;
  MemoryBytes capacity, planned;

  bool on_gpu() const { return capacity.gpu > 0; }
};

struct Shortage {
  Memory memory = Memory::host;
  MemoryUse use;

  // False for another kind of device, and for one with more of the memory that ran out.
  bool bears_on(const MemoryBytes& capacity) const;
};

MemoryBytes planned_bytes(const Layout& layout, bool on_gpu);

// choose_layout(), below what the shortages have shown to be too much for ranks of this capacity.
LayoutChoice choose_after(std::span<const Shortage> shortages, const MemoryBytes& capacity, const Workload& work,
                          const Allocation& allocation);

}  // namespace longhaul

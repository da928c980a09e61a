#include "longhaul/plan/shortage.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

// Each failure costs a wait in the queue, so a step down is about twice the margin that did not suffice.
constexpr double kStepDown = 0.85;

// Devices of one size differ by a few percent with the driver, and with GB for GiB. The next size has a fifth more.
constexpr double kSameSize = 1.1;

// On other ranks the layout that failed says little, since the work may simply need more there. The failures then only
// lower the share of the memory that is trusted.
double ceiling_of(Memory memory, std::span<const Shortage> shortages, const MemoryBytes& capacity, int ranks) {
  double ceiling = std::numeric_limits<double>::infinity(), trusted = kUsableShare * capacity.of(memory);
  for (const Shortage& shortage : shortages) {
    if (shortage.memory != memory || !shortage.bears_on(capacity)) continue;
    trusted *= kStepDown;
    const double below_plan = kStepDown * shortage.use.planned.of(memory);
    ceiling = std::min(ceiling, shortage.use.ranks == ranks ? below_plan : std::max(below_plan, trusted));
  }
  return ceiling;
}

}  // namespace

bool Shortage::bears_on(const MemoryBytes& capacity) const {
  return use.on_gpu() == (capacity.gpu > 0) && capacity.of(memory) <= kSameSize * use.capacity.of(memory);
}

MemoryBytes planned_bytes(const Layout& layout, bool on_gpu) {
  MemoryBytes planned{.gpu = on_gpu ? layout.fullest().memory.total() : 0};
  for (const StagePlan& stage : layout.stages) planned.host = std::max(planned.host, host_bytes(stage.memory, on_gpu));
  return planned;
}

LayoutChoice choose_after(std::span<const Shortage> shortages, const MemoryBytes& capacity, const Workload& work,
                          const Allocation& allocation) {
  const double gpu = ceiling_of(Memory::gpu, shortages, capacity, allocation.ranks());
  // A GPU's host can be spared only what is offloaded.
  const double host =
      std::max(host_bytes({}, work.on_gpu), ceiling_of(Memory::host, shortages, capacity, allocation.ranks()));
  LayoutChoice choice = choose_layout(
      work, allocation, work.on_gpu ? MemoryCeiling{.device = gpu, .host = host} : MemoryCeiling{.device = host});
  if (std::isfinite(host)) {
    for (Candidate& candidate : choice.candidates) candidate.layout.has_room_for_snapshot = false;
  }
  for (const auto& [ceiling, name] : {std::pair(gpu, "GPU"), std::pair(host, "host")}) {
    if (!std::isfinite(ceiling)) continue;
    choice.reason += str("; a launch ran out of ", name, " memory, so the aim is at most ", format_bytes(ceiling));
  }
  return choice;
}

}  // namespace longhaul

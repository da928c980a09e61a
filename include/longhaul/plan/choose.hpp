#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/plan/allocation.hpp"
#include "longhaul/plan/layout.hpp"
#include "longhaul/plan/memory.hpp"
#include "longhaul/plan/step_time.hpp"
#include "longhaul/plan/workload.hpp"

// Resolves the layout keys that are `auto`. These are pure functions, so every rank comes to the same layout.
namespace longhaul {

// The most that the estimates may come to, where a launch has shown them to be too low. In bytes of one rank.
struct MemoryCeiling {
  double device = std::numeric_limits<double>::infinity();  // of MemoryEstimate::total()
  double host = std::numeric_limits<double>::infinity();    // of host_bytes()
};

struct Candidate {
  Layout layout;
  MemoryEstimate memory;  // of the fullest rank
  double node_bytes = 0;  // host memory of the fullest node
  StepTime time;
  bool fits = false;  // in the allocation's device and host memory, whatever the ceiling
};

struct LayoutChoice {
  // Never empty. The first is taken, and the next best follow, one for each mesh. Where none stays under the ceiling,
  // or none fits, the first is the one that needs the least memory.
  std::vector<Candidate> candidates;
  std::string reason;     // one line
  std::string overruled;  // why a begun run's given sizes were set aside; else empty

  const Candidate& taken() const { return candidates.front(); }
};

// The fastest layout that fits and obeys the given keys. Given sizes that these ranks do not allow are refused, unless
// the run has begun.
LayoutChoice choose_layout(const Workload& work, const Allocation& allocation, const MemoryCeiling& ceiling = {});

// The workload with every layout key set back to `auto`, to find a layout to suggest.
Workload without_layout_keys(Workload work);

// The fewest ranks, more than `allocation` has and on nodes like its fullest, on which a layout fits.
std::optional<Allocation> smallest_allocation(const Workload& work, const Allocation& allocation);

// For a choice that does not fit: what it needs and what there is, and the keys or the allocation that would do.
std::string describe_misfit(const Workload& work, const Allocation& allocation, const LayoutChoice& choice);

}  // namespace longhaul

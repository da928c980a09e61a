#pragma once

#include <array>
#include <functional>
#include <vector>

#include "longhaul/kernels/device.hpp"

namespace longhaul::train {

enum class Phase { data, forward, backward, pipeline, reduce, optimizer, save, vote };
inline constexpr std::array kPhaseNames{"data",   "forward",   "backward", "pipeline",
                                        "reduce", "optimizer", "save",     "vote"};

struct PhaseTimes {
  std::array<double, kPhaseNames.size()> seconds{};
  double busy_seconds = 0;  // forward and backward, less the host's waits for other ranks
};

// Times the phases on the device's clock without waiting for it, and names them for a profiler.
class Timers {
 public:
  explicit Timers(const kernels::Device& device) : device_(device) {}

  void time(Phase phase, const std::function<void()>& work);

  // Adds up the phases timed so far. Call it just after waiting for the device.
  void resolve();

  // What has been resolved since the last call.
  PhaseTimes take() { return std::exchange(times_, {}); }

 private:
  struct Interval {
    Phase phase;
    std::function<double()> begin, end;
    double waited;
  };

  const kernels::Device& device_;
  std::vector<Interval> unresolved_;
  PhaseTimes times_;
};

}  // namespace longhaul::train

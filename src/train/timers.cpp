#include "longhaul/train/timers.hpp"

#include "longhaul/cluster/watchdog.hpp"

namespace longhaul::train {

void Timers::time(Phase phase, const std::function<void()>& work) {
  device_.begin_range(kPhaseNames[static_cast<size_t>(phase)]);
  const double waited_before = cluster::seconds_waited();
  std::function<double()> begin = device_.mark();
  work();
  unresolved_.push_back({phase, std::move(begin), device_.mark(), cluster::seconds_waited() - waited_before});
  device_.end_range();
}

void Timers::resolve() {
  for (const Interval& interval : std::exchange(unresolved_, {})) {
    const double seconds = interval.end() - interval.begin();
    times_.seconds[static_cast<size_t>(interval.phase)] += seconds;
    if (interval.phase == Phase::forward || interval.phase == Phase::backward)
      times_.busy_seconds += seconds - interval.waited;
  }
}

}  // namespace longhaul::train

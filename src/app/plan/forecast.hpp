#pragma once

#include <cstdint>
#include <optional>

#include "app/plan/job.hpp"
#include "app/plan/machine.hpp"

namespace longhaul::app {

// What the rest of a run takes under one layout.
struct Duration {
  enum class Source {
    estimated,
    scaled,    // the estimate, corrected by as much as it was off for another layout of this run
    measured,  // by a launch of this run with this layout
  };

  Source source = Source::estimated;
  double step_seconds = 0;
  std::optional<double> seconds_left;  // if the steps are known
  std::optional<int64_t> allocations;  // if also a step fits into one
};

// A job on one count of ranks. Making it refuses sizes and batch keys that these ranks do not allow.
struct Forecast {
  Forecast(const Job& of, const Machine& on, int ranks);

  Duration duration(const Candidate& candidate, double time_limit) const;

  // The choice with every layout key left at `auto`, if that fits.
  std::optional<Candidate> suggestion() const;

  const Job& job;
  const Machine& machine;
  Allocation allocation;
  Workload work;
  LayoutChoice choice;
  std::optional<int64_t> steps;
};

}  // namespace longhaul::app

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "longhaul/rundir/allocations.hpp"

#include "report/curves.hpp"
#include "report/html.hpp"

namespace longhaul::report {

struct Chart {
  struct Line {
    std::string field, label;
    const Curves* curves = nullptr;  // another run's, on a page about several
  };
  enum class Range {
    from_zero,
    fitted,  // logarithmic if that would squeeze most values flat
  };

  std::string title;
  std::vector<Line> lines;  // each in the style of its place
  Range range = Range::from_zero;
  double unit = 1;  // values are divided by it
  bool marks_not_finite = false;
  bool has_legend = true;
};

// The classes that give the line of this place its colour and dashes.
std::string line_style(size_t place);

// A figure with its title and legend, as wide as the page lets it be.
Html draw(const Chart& chart, const Curves& curves, const std::vector<rundir::Allocation>& allocations);

// A bar of the phases of the mean step, and their figures.
Html draw_phases(const Curves& curves);

}  // namespace longhaul::report

#pragma once

#include <string>
#include <vector>

namespace longhaul::report {

// A range of values with round marks.
class Scale {
 public:
  // From a round number at or below `low` to one at or above `high`.
  static Scale linear(double low, double high);
  static Scale logarithmic(double low, double high);

  // From 0 to exactly `last`, with whole marks.
  static Scale of_steps(double last);

  double position(double value) const;  // 0 at the low end and 1 at the high end
  const std::vector<double>& marks() const { return marks_; }
  std::string label(double mark) const;  // 0.25, 40k, 2e-5

 private:
  double low_ = 0, high_ = 1;
  double spacing_ = 0;  // of the marks; 0 on a logarithmic scale
  std::vector<double> marks_;
};

}  // namespace longhaul::report

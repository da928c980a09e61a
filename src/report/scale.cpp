#include "report/scale.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "longhaul/base/text.hpp"

namespace longhaul::report {
namespace {

// The least of 1, 2, 5, 10, 20 and so on, at any magnitude, that is at least `least`.
double round_number(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least * (1 - 1e-9)) return factor * power;
  }
  return 10 * power;
}

std::string shortest(double value) { return str(std::setprecision(5), value); }

}  // namespace

Scale Scale::linear(double low, double high) {
  const double size = std::max(std::abs(low), std::abs(high));
  if (size < 1e-200) {
    high = 1;
  } else if (high - low < 1e-3 * size) {  // the marks would all read the same
    low -= size / 20;
    high += size / 20;
  }
  Scale scale;
  scale.spacing_ = round_number((high - low) / 5);
  const int64_t first = std::llround(std::floor(low / scale.spacing_ + 1e-9));
  const int64_t last = std::llround(std::ceil(high / scale.spacing_ - 1e-9));
  for (int64_t mark = first; mark <= last; ++mark) scale.marks_.push_back(static_cast<double>(mark) * scale.spacing_);
  scale.low_ = scale.marks_.front();
  scale.high_ = scale.marks_.back();
  return scale;
}

Scale Scale::logarithmic(double low, double high) {
  Scale scale;
  scale.low_ = std::log10(low) - 0.05;
  scale.high_ = std::log10(high) + 0.05;
  const int first = static_cast<int>(std::ceil(scale.low_)), last = static_cast<int>(std::floor(scale.high_));
  for (int power = first - 1; power <= last; power += 1 + (last - first) / 6) {
    for (const double factor : {1, 3}) {
      const double mark = factor * std::pow(10, power), position = scale.position(mark);
      if (position >= 0 && position <= 1 && (factor == 1 || last - first < 3)) scale.marks_.push_back(mark);
    }
  }
  return scale;
}

Scale Scale::of_steps(double last) {
  Scale scale;
  scale.high_ = std::max(last, 1.0);
  scale.spacing_ = std::max(1.0, round_number(scale.high_ / 6));
  for (int mark = 0; mark * scale.spacing_ <= scale.high_; ++mark) scale.marks_.push_back(mark * scale.spacing_);
  return scale;
}

double Scale::position(double value) const {
  return ((spacing_ > 0 ? value : std::log10(value)) - low_) / (high_ - low_);
}

std::string Scale::label(double mark) const {
  if (mark == 0) return "0";
  const double size = std::abs(spacing_ > 0 ? std::max(high_, -low_) : mark);
  if (size < 1e-2 || size >= 1e9) {
    const double power = std::floor(std::log10(std::abs(mark)) + 1e-9);
    return str(shortest(mark / std::pow(10, power)), 'e', power);
  }
  if (size >= 1e6) return shortest(mark / 1e6) + 'M';
  return size >= 5e3 ? shortest(mark / 1e3) + 'k' : shortest(mark);
}

}  // namespace longhaul::report

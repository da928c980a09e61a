#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul::report {

// The values of neighbouring steps, as one point of a chart.
struct Bucket {
  int64_t count = 0;
  double step_sum = 0, sum = 0, low = 0, high = 0;

  double step() const { return step_sum / static_cast<double>(count); }
  double mean() const { return sum / static_cast<double>(count); }
  void merge(const Bucket& other);
};

// One field of a log, thinned as it is read. A bucket keeps its extremes, so no spike is lost.
class Curve {
 public:
  static constexpr int64_t most_buckets = 600;

  // A value that cannot be drawn is left out.
  void add(int64_t step, double value);

  std::vector<Bucket> points() const;  // the buckets that have values, by step
  const Bucket& total() const { return total_; }

 private:
  std::vector<Bucket> buckets_ = std::vector<Bucket>(most_buckets);
  int64_t width_ = 1;  // in steps; it doubles whenever a step lies past the end
  Bucket total_;
};

struct Curves {
  std::map<std::string, Curve> by_field;
  Curve not_finite;  // skipped steps, and evaluations that gave no number
  int64_t last_step = 0;
  std::vector<std::pair<std::string, double>> phase_seconds;  // of the mean step, in the log's order, then "other"

  const Curve* find(const std::string& field) const;                    // null if it has no values
  std::vector<std::string> names_after(std::string_view prefix) const;  // the rest of each field that starts so
};

Curves read_curves(const std::filesystem::path& log_file);

}  // namespace longhaul::report

#include "report/curves.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "longhaul/rundir/log_reader.hpp"

namespace longhaul::report {
namespace {

constexpr std::string_view timer_prefix = "timers/";

bool is_drawable(double value) { return std::abs(value) < 1e200; }  // sums and ranges of these stay finite

// A line's timers are means over the steps since the line before, so each line weighs as many steps.
class PhaseSums {
 public:
  void add(const rundir::LogLine& line) {
    const std::optional<double> step_seconds = line.get("step_seconds");
    if (!step_seconds || !is_drawable(*step_seconds)) return;
    const int64_t before = std::exchange(previous_step_, line.step);
    const double steps = before > 0 && before < line.step ? static_cast<double>(line.step - before) : 1;
    steps_ += steps;
    seconds_ += steps * *step_seconds;
    for (const auto& [field, value] : line.values) {
      if (!field.starts_with(timer_prefix) || !is_drawable(value) || value < 0) continue;
      const std::string_view name = std::string_view(field).substr(timer_prefix.size());
      auto phase = std::ranges::find_if(phases_, [&](const auto& entry) { return entry.first == name; });
      if (phase == phases_.end()) phase = phases_.emplace(phase, name, 0);
      phase->second += steps * value;
    }
  }

  std::vector<std::pair<std::string, double>> means() const {
    if (phases_.empty()) return {};
    std::vector<std::pair<std::string, double>> means = phases_;
    double other = seconds_;
    for (const auto& [name, seconds] : phases_) other -= seconds;
    means.emplace_back("other", std::max(0.0, other));
    for (auto& [name, seconds] : means) seconds /= steps_;
    return means;
  }

 private:
  int64_t previous_step_ = 0;
  double steps_ = 0, seconds_ = 0;
  std::vector<std::pair<std::string, double>> phases_;
};

}  // namespace

void Bucket::merge(const Bucket& other) {
  if (other.count == 0) return;
  low = count == 0 ? other.low : std::min(low, other.low);
  high = count == 0 ? other.high : std::max(high, other.high);
  count += other.count;
  step_sum += other.step_sum;
  sum += other.sum;
}

void Curve::add(int64_t step, double value) {
  if (!is_drawable(value)) return;
  for (; step / width_ >= most_buckets; width_ *= 2) {
    for (int64_t index = 1; index < most_buckets; ++index)
      buckets_[index / 2].merge(std::exchange(buckets_[index], {}));
  }
  const Bucket point{1, static_cast<double>(step), value, value, value};
  buckets_[step / width_].merge(point);
  total_.merge(point);
}

std::vector<Bucket> Curve::points() const {
  std::vector<Bucket> filled = buckets_;
  std::erase_if(filled, [](const Bucket& bucket) { return bucket.count == 0; });
  return filled;
}

const Curve* Curves::find(const std::string& field) const {
  const auto found = by_field.find(field);
  return found != by_field.end() && found->second.total().count > 0 ? &found->second : nullptr;
}

std::vector<std::string> Curves::names_after(std::string_view prefix) const {
  std::vector<std::string> names;
  for (const auto& [field, curve] : by_field) {
    if (field.starts_with(prefix)) names.push_back(field.substr(prefix.size()));
  }
  return names;
}

Curves read_curves(const std::filesystem::path& log_file) {
  Curves curves;
  PhaseSums phases;
  rundir::read_log(log_file, [&](const rundir::LogLine& line) {
    curves.last_step = std::max(curves.last_step, line.step);
    for (const auto& [field, value] : line.values) {
      if (!field.starts_with(timer_prefix)) curves.by_field[field].add(line.step, value);
    }
    if (line.is_skipped || !is_drawable(line.get("loss").value_or(0) + line.get("eval_loss").value_or(0))) {
      curves.not_finite.add(line.step, 1);
    }
    phases.add(line);
  });
  curves.phase_seconds = phases.means();
  return curves;
}

}  // namespace longhaul::report

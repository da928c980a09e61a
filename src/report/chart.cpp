#include "report/chart.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "longhaul/base/text.hpp"

#include "report/scale.hpp"
#include "report/wording.hpp"

// Text and dots are placed in percent, and lines in an inner picture that stretches. So a chart fits any width without
// a script, and its text keeps its size.
namespace longhaul::report {
namespace {

constexpr int kGrid = 2000;  // the inner picture's width and height
constexpr size_t kMostDots = 40;
constexpr int kPhaseColours = 9;
constexpr size_t kLineColours = 8, kLineDashes = 3;

std::string share(double position) { return fixed(100 * position, 2) + '%'; }

Html card(const std::string& title, const Html& legend, const Html& content) {
  return tag("figure", "card", {tag("figcaption", "", {tag("h3", "", {title}), legend}), content});
}

Html legend_entry(const std::string& classes, const std::string& label) {
  return tag("span", "key " + classes, {label});
}

class Plot {
 public:
  Plot(Scale steps, Scale values, double unit) : steps_(std::move(steps)), values_(std::move(values)), unit_(unit) {
    for (const double mark : values_.marks()) {
      const std::string y = share(1 - values_.position(mark));
      behind_ += element("line", {{"class", "grid"}, {"x2", "100%"}, {"y1", y}, {"y2", y}});
      behind_ += element("text", {{"class", "value"}, {"x", "-8"}, {"y", y}, {"dy", "4"}}, {values_.label(mark)});
    }
    for (const double mark : steps_.marks()) {
      behind_ +=
          element("text", {{"x", share(steps_.position(mark))}, {"y", "100%"}, {"dy", "17"}}, {steps_.label(mark)});
    }
  }

  // False if none lies on the chart. Those too close to the one before go unnumbered, or undrawn.
  bool add_boundaries(const std::vector<rundir::Allocation>& allocations) {
    double drawn = -1, numbered = -1;
    for (size_t index = 1; index < allocations.size(); ++index) {
      const rundir::Allocation& allocation = allocations[index];
      const double position = steps_.position(static_cast<double>(allocation.start_step));
      const bool is_idle = allocation.end_step <= allocation.start_step && allocation.state != "running";
      if (is_idle || position > 1 || std::abs(position - drawn) < 0.01) continue;
      const std::string x = share(drawn = position);
      behind_ += element("line", {{"class", "boundary"}, {"x1", x}, {"x2", x}, {"y2", "100%"}});
      if (std::abs(position - numbered) < 0.08) continue;
      numbered = position;
      behind_ += element("text", {{"x", x}, {"y", "-4"}}, {str('#', index + 1)});
    }
    return drawn >= 0;
  }

  void add_curve(const Curve& curve, const std::string& colour, bool with_range) {
    const std::vector<Bucket> points = curve.points();
    std::string means, highs, lows;
    for (const Bucket& point : points) {
      means += corner(point.step(), point.mean());
      highs += corner(point.step(), point.high);
      lows.insert(0, corner(point.step(), point.low));
    }
    if (with_range && curve.total().count > std::ssize(points)) {
      lines_ += element("polygon", {{"class", "range " + colour}, {"points", highs + lows}});
    }
    lines_ += element("polyline", {{"class", colour}, {"points", means}});
    if (points.size() > kMostDots) return;
    for (const Bucket& point : points) {
      const std::string x = share(steps_.position(point.step())), y = share(height(point.mean()));
      const std::string hint = str("step ", figure(point.step(), 0), ": ", std::setprecision(5), point.mean() / unit_);
      dots_ += element("circle", {{"class", colour}, {"cx", x}, {"cy", y}, {"r", "2.5"}}, {tag("title", "", {hint})});
    }
  }

  void add_faults(const Curve& faults) {
    std::string strokes;
    for (const Bucket& point : faults.points()) strokes += str('M', column(point.step()), ",0v", kGrid / 16);
    lines_ += element("path", {{"class", "fault"}, {"d", strokes}});
  }

  Html finish(const std::string& title) const {
    const Html inner =
        element("svg", {{"viewBox", str("0 0 ", kGrid, ' ', kGrid)}, {"preserveAspectRatio", "none"}}, {lines_});
    return tag("div", "plot",
               {element("svg", {{"role", "img"}, {"aria-label", title + ", by step"}}, {behind_, inner, dots_})});
  }

 private:
  double height(double value) const { return 1 - values_.position(value / unit_); }
  int64_t column(double step) const { return std::llround(kGrid * steps_.position(step)); }

  std::string corner(double step, double value) const {
    return std::to_string(column(step)) + ',' + std::to_string(std::llround(kGrid * height(value))) + ' ';
  }

  Scale steps_, values_;
  double unit_;
  Html behind_, lines_, dots_;
};

}  // namespace

std::string line_style(size_t place) {
  const size_t dashes = place / kLineColours % kLineDashes;
  return str("line", place % kLineColours, dashes > 0 ? str(" dashes", dashes) : "");
}

Html draw(const Chart& chart, const Curves& curves, const std::vector<rundir::Allocation>& allocations) {
  const auto curve_of = [&](const Chart::Line& line) {
    return (line.curves != nullptr ? *line.curves : curves).find(line.field);
  };
  Bucket all;
  for (const Chart::Line& line : chart.lines) {
    if (const Curve* curve = curve_of(line)) all.merge(curve->total());
  }
  const int64_t faults = chart.marks_not_finite ? curves.not_finite.total().count : 0;
  const Html fault_entry = faults > 0 ? legend_entry("fault", str(with_commas(faults), " not finite")) : Html();
  if (all.count == 0) return card(chart.title, fault_entry, tag("p", "empty", {"No values yet"}));

  const double low = all.low / chart.unit, high = all.high / chart.unit;
  const bool is_fitted = chart.range == Chart::Range::fitted, is_logarithmic = is_fitted && low > 0 && high > 20 * low;
  Plot plot(Scale::of_steps(static_cast<double>(curves.last_step)),
            is_logarithmic ? Scale::logarithmic(low, high) : Scale::linear(is_fitted ? low : std::min(low, 0.0), high),
            chart.unit);
  Html legend;
  for (size_t index = 0; index < chart.lines.size(); ++index) {
    const Curve* curve = curve_of(chart.lines[index]);
    if (curve == nullptr) continue;
    const std::string colour = line_style(index);
    plot.add_curve(*curve, colour, chart.lines[index].curves == nullptr);
    if (chart.has_legend && chart.lines.size() > 1) legend += legend_entry(colour, chart.lines[index].label);
  }
  if (faults > 0) plot.add_faults(curves.not_finite);
  legend += fault_entry;
  if (plot.add_boundaries(allocations)) legend += legend_entry("boundary", "new allocation");
  if (is_logarithmic) legend += tag("span", "", {"log scale"});
  return card(chart.title, legend, plot.finish(chart.title));
}

Html draw_phases(const Curves& curves) {
  const std::string title = "Where a step's time goes";
  double total = 0;
  for (const auto& [name, seconds] : curves.phase_seconds) total += seconds;
  if (total <= 0) return card(title, {}, tag("p", "empty", {"No values yet"}));
  const auto duration = [](double seconds) {
    return seconds >= 1 ? figure(seconds, 2) + " s" : figure(1000 * seconds, 1) + " ms";
  };
  Html bar, rows;
  int index = 0;
  for (const auto& [name, seconds] : curves.phase_seconds) {
    const std::string colour = str("phase", name == "other" ? kPhaseColours : index++ % kPhaseColours);
    if (seconds <= 0) continue;
    bar += element("span", {{"class", colour}, {"style", "width:" + share(seconds / total)}, {"title", name}});
    rows += tag("tr", "",
                {tag("td", "", {legend_entry("swatch " + colour, name)}), tag("td", "", {duration(seconds)}),
                 tag("td", "", {percent(seconds / total)})});
  }
  return card(title, tag("span", "", {duration(total) + " a step"}),
              tag("div", "phases", {tag("div", "bar", {bar}), tag("table", "", {rows})}));
}

}  // namespace longhaul::report

#include <algorithm>
#include <set>

#include "longhaul/base/text.hpp"
#include "longhaul/report/report.hpp"

#include "report/chart.hpp"
#include "report/comparison.hpp"
#include "report/wording.hpp"

namespace longhaul::report {
namespace {

// Some of the comparison's columns. It is also the charts' legend.
Html table(const Comparison& comparison, size_t first, size_t end) {
  Html headings = tag("th", "", {comparison.headings[0]});
  for (size_t column = first; column < end; ++column) headings += tag("th", "", {comparison.headings[column]});
  Html rows = tag("tr", "", {headings});
  for (size_t at = 0; at < comparison.rows.size(); ++at) {
    const std::vector<std::string>& row = comparison.rows[at];
    Html cells = tag("td", "", {tag("span", "key " + line_style(at), {row[0]})});
    for (size_t column = first; column < end; ++column) {
      const bool is_key = column >= row.size() - comparison.keys.size();
      cells += tag("td", is_key ? "value" : (column == 1 ? row[column] : ""), {row[column]});
    }
    rows += tag("tr", "", {cells});
  }
  return tag("div", "card allocations layers runs", {tag("table", "", {rows})});
}

// One for each field that any run has, with a line a run.
Html overlaid_charts(const std::vector<NamedRun>& runs) {
  std::vector<Curves> curves;
  curves.reserve(runs.size());
  Curves extent;
  std::set<std::string> datasets;
  for (const NamedRun& named : runs) {
    extent.last_step = std::max(extent.last_step, curves.emplace_back(read_curves(named.run.log_file)).last_step);
    for (const std::string& name : curves.back().names_after(rundir::kDatasetLoss)) datasets.insert(name);
  }
  Html charts;
  const auto add = [&](const std::string& field, Chart chart) {
    if (std::ranges::none_of(curves, [&](const Curves& own) { return own.find(field) != nullptr; })) return;
    for (const Curves& own : curves) chart.lines.push_back({.field = field, .curves = &own});
    chart.has_legend = false;
    charts += draw(chart, extent, {});
  };
  constexpr Chart::Range kFitted = Chart::Range::fitted;
  add("eval_loss", {.title = "Evaluation loss", .range = kFitted});
  add("loss", {.title = "Training loss", .range = kFitted});
  for (const std::string& name : datasets) {
    add(str(rundir::kDatasetLoss, name), {.title = "Evaluation loss on " + name, .range = kFitted});
  }
  add("eval_token_acc", {.title = "Token accuracy in evaluation, %", .range = kFitted, .unit = 0.01});
  add("rewards/margins", {.title = "Reward margin", .range = kFitted});
  add("eval_rewards/accuracies", {.title = "Chosen wins in evaluation, %", .unit = 0.01});
  add("learning_rate", {.title = "Learning rate"});
  add("grad_norm", {.title = "Gradient norm", .range = kFitted});
  add("expert_imbalance", {.title = "Imbalance of the worst layer's experts"});
  add("tokens_per_second", {.title = "Tokens a second"});
  return tag("div", "charts", {charts});
}

Html failures(const std::vector<NamedRun>& runs, const Comparison& comparison) {
  Html lines;
  for (size_t at = 0; at < runs.size(); ++at) {
    if (runs[at].run.state != "failed") continue;
    lines += tag("p", "remark", {tag("strong", "failed", {comparison.names[at]}), " ", runs[at].run.reason});
  }
  return lines;
}

}  // namespace

std::string comparison_page(const std::vector<NamedRun>& runs) {
  const Comparison comparison(runs);
  const std::string title = counted(std::ssize(runs), "run");
  const size_t columns = comparison.headings.size(), first_key = columns - comparison.keys.size();
  const Html keys = comparison.keys.empty() ? tag("p", "card empty", {"None"}) : table(comparison, first_key, columns);
  return document(
      title, tag("body", "",
                 {tag("header", "", {tag("h1", "", {title}), failures(runs, comparison)}), "\n",
                  table(comparison, 1, first_key), "\n", overlaid_charts(runs), "\n",
                  section("Keys that differ", "of each run's latest launch", keys),
                  tag("footer", "",
                      {"Written by longhaul at ", local_time(rundir::wall_time()),
                       ". Charts run by step. Where a point stands for several lines of a log, it is their mean."})}));
}

}  // namespace longhaul::report

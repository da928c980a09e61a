#include "report/experts_section.hpp"

#include <algorithm>

#include "report/chart.hpp"
#include "report/wording.hpp"

namespace longhaul::report {
namespace {

constexpr std::string_view kImbalance = "layer_imbalance/", kUnused = "layer_unused_experts/";

// As the log spells their numbers, in the order of those.
std::vector<std::string> layers_of(const Curves& curves) {
  std::vector<std::string> layers = curves.names_after(kImbalance);
  std::ranges::stable_sort(layers, {}, [](const std::string& number) { return number.size(); });
  return layers;
}

// The latest value, the mean and the highest.
Html cells(const std::string& field, int decimals, const rundir::RunOverview& run, const Curves& curves) {
  const Curve* curve = curves.find(field);
  const auto cell = [](std::optional<double> value, int places) { return tag("td", "", {figure(value, places)}); };
  Html all = cell(run.training ? run.training->get(field) : std::nullopt, decimals);
  all += cell(curve != nullptr ? std::optional(curve->total().mean()) : std::nullopt, 2);
  all += cell(curve != nullptr ? std::optional(curve->total().high) : std::nullopt, decimals);
  return all;
}

}  // namespace

std::optional<Html> experts_section(const rundir::RunOverview& run, const Curves& curves) {
  const std::vector<std::string> layers = layers_of(curves);
  if (layers.empty()) return std::nullopt;
  const auto drawn = [&](const Chart& chart) { return draw(chart, curves, run.allocations.list); };
  Html charts = drawn({.title = "Imbalance of the worst layer", .lines = {{.field = "expert_imbalance"}}});
  charts += drawn({.title = "Unused experts, in all layers", .lines = {{.field = "unused_experts"}}});
  if (curves.find("aux_loss") != nullptr) {
    charts += drawn({.title = "Balancing loss", .lines = {{.field = "aux_loss"}}, .range = Chart::Range::fitted});
  }

  Html headings;
  for (const char* heading : {"layer", "latest imbalance", "mean", "highest", "latest unused", "mean", "highest"}) {
    headings += tag("th", "", {heading});
  }
  Html rows = tag("tr", "", {headings});
  for (const std::string& layer : layers) {
    rows += tag("tr", "",
                {tag("td", "", {layer}), cells(std::string(kImbalance) + layer, 2, run, curves),
                 cells(std::string(kUnused) + layer, 0, run, curves)});
  }
  Html all = tag("div", "charts even", {charts});
  all += tag("div", "card allocations layers", {tag("table", "", {rows})});
  return all;
}

}  // namespace longhaul::report

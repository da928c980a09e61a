#include <algorithm>
#include <cmath>
#include <sstream>

#include "longhaul/base/text.hpp"
#include "longhaul/report/report.hpp"

#include "report/chart.hpp"
#include "report/config_section.hpp"
#include "report/experts_section.hpp"
#include "report/wording.hpp"

namespace longhaul::report {
namespace {

namespace fs = std::filesystem;
using rundir::RunOverview;

Html heading(const RunOverview& run, const fs::path& directory) {
  const std::string state = run.was_killed ? "killed" : run.state;
  const std::string remark = run.holder.empty() ? run.reason : "held by " + run.holder;
  const std::string& model = run.allocations.subject.model;
  return tag("header", "",
             {tag("h1", "", {directory.filename().string(), " ", tag("span", "state " + state, {state})}),
              model.empty() ? Html() : tag("p", "", {model}), remark.empty() ? Html() : tag("p", "remark", {remark})});
}

Html tile(const std::string& label, const std::string& value, const std::string& note) {
  return tag("div", "card", {tag("h3", "", {label}), tag("strong", "", {value}), tag("p", "", {note})});
}

Html time_tile(const RunOverview& run) {
  double spent = 0;
  for (const rundir::Allocation& allocation : run.allocations.list) spent += allocation.seconds();
  const std::string note = run.seconds_left > 0 ? str("about ", format_duration(*run.seconds_left), " left")
                                                : "in " + counted(std::ssize(run.allocations.list), "allocation");
  return tile("Time", spent > 0 ? format_duration(spent) : "-", note);
}

std::string evaluation_note(const RunOverview& run) {
  std::vector<std::string> parts;
  if (run.baseline && run.evaluation->step > 0) parts.push_back("from " + figure(run.baseline->get("eval_loss"), 4));
  if (const auto step = run.evaluation->get("best_step"); step > 0) parts.push_back("best at step " + figure(step, 0));
  return join(parts, "\n");
}

Html tiles(const RunOverview& run) {
  const rundir::LogLine training = run.training.value_or(rundir::LogLine());
  Html all = tile("Step", with_commas(run.global_step), share_done(run));
  all += tile("Loss", figure(training.get("loss"), 4), run.training ? "epoch " + figure(training.get("epoch"), 2) : "");
  if (const auto& line = run.evaluation) {
    all += tile("Evaluation loss", figure(line->get("eval_loss"), 4), evaluation_note(run));
    const std::string when = "at step " + with_commas(line->step);
    if (const std::optional<double> wins = line->get("eval_rewards/accuracies")) {
      all += tile("Chosen wins", percent(wins), when);
    } else if (const std::optional<double> margin = line->get("eval_rewards/margins")) {
      all += tile("Reward margin", figure(margin, 3), when);
    } else if (const std::optional<double> perplexity = line->get("eval_perplexity")) {
      all += tile("Perplexity", figure(perplexity, 2), when);
    }
  }
  all += tile("Tokens a second", figure(training.get("tokens_per_second"), 0),
              training.get("mfu") ? percent(training.get("mfu")) + " of peak FLOPs"
                                  : (run.training ? figure(training.get("tokens"), 0) + " in all" : ""));
  all += time_tile(run);
  return tag("div", "tiles", {all});
}

// Those whose fields the log has.
Html preference_charts(const Curves& curves, const std::vector<rundir::Allocation>& allocations) {
  const std::vector<Chart> all{
      {.title = "Rewards",
       .lines = {{"rewards/chosen", "chosen"}, {"rewards/rejected", "rejected"}},
       .range = Chart::Range::fitted},
      {.title = "Rewards in evaluation",
       .lines = {{"eval_rewards/chosen", "chosen"}, {"eval_rewards/rejected", "rejected"}},
       .range = Chart::Range::fitted},
      {.title = "Reward margin",
       .lines = {{"rewards/margins", "training"}, {"eval_rewards/margins", "evaluation"}},
       .range = Chart::Range::fitted},
      {.title = "Chosen wins, %",
       .lines = {{"rewards/accuracies", "training"}, {"eval_rewards/accuracies", "evaluation"}},
       .unit = 0.01}};
  Html drawn;
  for (const Chart& chart : all) {
    const auto has_values = [&](const Chart::Line& line) { return curves.find(line.field) != nullptr; };
    if (std::ranges::any_of(chart.lines, has_values)) drawn += draw(chart, curves, allocations);
  }
  return drawn;
}

// Nothing unless there are several.
Html dataset_chart(const Curves& curves, const std::vector<rundir::Allocation>& allocations) {
  Chart chart{.title = "Evaluation loss by dataset", .range = Chart::Range::fitted};
  for (const std::string& name : curves.names_after(rundir::kDatasetLoss)) {
    chart.lines.push_back({.field = str(rundir::kDatasetLoss, name), .label = name});
  }
  return chart.lines.empty() ? Html() : draw(chart, curves, allocations);
}

Html charts(const RunOverview& run, const Curves& curves) {
  using Range = Chart::Range;
  const auto drawn = [&](const Chart& chart) { return draw(chart, curves, run.allocations.list); };
  const Curve* host_memory = curves.find("peak_host_bytes");
  const bool is_small = host_memory != nullptr && host_memory->total().high < (1U << 30U);
  return tag(
      "div", "charts",
      {drawn({"Loss", {{"loss", "training"}, {"eval_loss", "evaluation"}}, Range::fitted, 1, true}),
       dataset_chart(curves, run.allocations.list), preference_charts(curves, run.allocations.list),
       drawn({"Token accuracy, %", {{"token_acc", "training"}, {"eval_token_acc", "evaluation"}}, Range::fitted, 0.01}),
       drawn({"Learning rate", {{"learning_rate"}}}), drawn({"Gradient norm", {{"grad_norm"}}, Range::fitted}),
       drawn({"Tokens a second", {{"tokens_per_second"}}}),
       drawn({is_small ? "Peak memory a rank, MiB" : "Peak memory a rank, GiB",
              {{"peak_device_bytes", "tensors"}, {"peak_host_bytes", "host"}},
              Range::from_zero,
              std::exp2(is_small ? 20 : 30)}),
       draw_phases(curves)});
}

Html allocation_table(const std::vector<rundir::Allocation>& allocations) {
  if (allocations.empty()) return tag("p", "card empty", {"Not recorded"});
  const auto row = [](const char* cell_name, const AllocationCells& cells) {
    Html all;
    for (const std::string& cell : cells) all += tag(cell_name, "", {cell});
    return tag("tr", "", {all});
  };
  Html rows = row("th", allocation_headings());
  for (size_t index = 0; index < allocations.size(); ++index) {
    rows += row("td", allocation_cells(allocations[index], index + 1));
  }
  return tag("div", "card allocations", {tag("table", "", {rows})});
}

// Allocations in a row that chose alike share a line.
Html layout_choices(const std::vector<rundir::Allocation>& allocations) {
  const auto told = [&](size_t index) {
    const rundir::Layout& layout = allocations[index].layout;
    return layout.reason.empty() ? "" : str(layout.mesh, ", ", describe_choice(layout));
  };
  Html lines;
  bool is_recorded = false;
  for (size_t first = 0, end = 1; first < allocations.size(); first = end++) {
    while (end < allocations.size() && told(end) == told(first)) ++end;
    if (told(first).empty()) continue;
    const std::string numbers = str('#', first + 1, end > first + 1 ? str('-', end) : "", ' ');
    lines += tag("p", "", {tag("strong", "", {numbers}), told(first)});
    is_recorded = true;
  }
  return is_recorded ? tag("div", "card data", {lines}) : tag("p", "card empty", {"Not recorded"});
}

// The lines that the launch printed: totals, warnings, and the examples indented below those.
Html data_summary(const std::string& summary) {
  if (summary.empty()) return tag("p", "card empty", {"Not recorded"});
  Html lines;
  std::istringstream in(summary);
  for (std::string line; std::getline(in, line);) {
    const bool is_warning = line.starts_with("warning: "), is_example = line.starts_with(' ');
    if (is_warning || line.starts_with("data: ")) line.erase(0, line.find(' ') + 1);
    lines += tag("p", is_warning ? "warning" : (is_example ? "example" : ""), {line});
  }
  return tag("div", "card data", {lines});
}

}  // namespace

std::string html_page(const RunOverview& run, const fs::path& directory) {
  const fs::path resolved = fs::canonical(directory);
  const std::string checkpoint = run.checkpoint_step > 0
                                     ? "the newest resumable checkpoint is of step " + with_commas(run.checkpoint_step)
                                     : "there is no resumable checkpoint";
  const char* const legend =
      ". Charts run by step. Where a point stands for several lines of the log, the curve is their mean and the band "
      "their range.";
  const Curves curves = read_curves(run.log_file);
  const std::optional<Html> experts = experts_section(run, curves);
  const Html body =
      tag("body", "",
          {heading(run, resolved), "\n", tiles(run), "\n", charts(run, curves), "\n",
           experts ? section("Experts", "imbalance is the busiest expert's tokens over the mean, in one step", *experts)
                   : Html(),
           section("Allocations", checkpoint, allocation_table(run.allocations.list)),
           section("Layouts", "as each allocation chose", layout_choices(run.allocations.list)),
           section("Data", "", data_summary(run.allocations.subject.data_summary)),
           section("Config",
                   run.allocations.subject.given_keys ? "of the latest launch; bold keys were set by the user"
                                                      : "of the latest launch",
                   config_section(run)),
           tag("footer", "",
               {"Written by longhaul at ", local_time(rundir::wall_time()), " from ", resolved.string(), legend})});
  return document(resolved.filename().string(), body);
}

}  // namespace longhaul::report

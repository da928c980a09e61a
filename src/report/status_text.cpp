#include <ranges>
#include <vector>

#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/report/report.hpp"

#include "report/wording.hpp"

namespace longhaul::report {
namespace {

std::string allocation_lines(const std::vector<rundir::Allocation>& allocations) {
  std::vector<AllocationCells> rows{allocation_headings()};
  for (const rundir::Allocation& allocation : allocations) rows.push_back(allocation_cells(allocation, rows.size()));
  return text_table(rows, "  ");
}

// `prefix` is that of an evaluation's fields, or empty.
std::string preferences(const rundir::LogLine& line, const std::string& prefix) {
  const std::optional<double> margin = line.get(prefix + "rewards/margins"),
                              wins = line.get(prefix + "rewards/accuracies");
  return str(margin ? ", margin " + figure(margin, 3) : "", wins ? ", chosen wins " + percent(wins) : "");
}

}  // namespace

std::string status_text(const rundir::RunOverview& run) {
  std::string text = str(printable_line(run.state), " at step ", run.global_step, run.reason.empty() ? "" : ": ",
                         printable(run.reason), '\n');
  text += run.checkpoint_step > 0 ? str("newest resumable checkpoint: step ", run.checkpoint_step, '\n')
                                  : "no resumable checkpoint\n";
  if (!run.holder.empty()) text += str("held by: ", printable_line(run.holder), '\n');
  if (const std::string share = share_done(run); !share.empty()) {
    text += str("progress: step ", with_commas(run.global_step), ' ', share);
    if (run.seconds_left > 0) text += str(", about ", format_duration(*run.seconds_left), " of training left");
    text += '\n';
  }
  if (const auto& line = run.training) {
    text += str("loss: ", figure(line->get("loss"), 4), preferences(*line, ""), " at step ", with_commas(line->step),
                ", ", figure(line->get("tokens_per_second"), 0), " tokens/s\n");
  }
  if (const auto& line = run.evaluation) {
    const std::optional<double> perplexity = line->get("eval_perplexity");
    text += str("evaluation: loss ", figure(line->get("eval_loss"), 4),
                perplexity ? ", perplexity " + figure(perplexity, 2) : "", preferences(*line, "eval_"),
                ", token accuracy ", percent(line->get("eval_token_acc")), " at step ", with_commas(line->step));
    if (line->get("best_step") > 0) text += "; best at step " + figure(line->get("best_step"), 0);
    text += '\n';
    for (const auto& [field, loss] : line->values) {
      if (!field.starts_with(rundir::kDatasetLoss)) continue;
      const std::optional<double> before = run.baseline && line->step > 0 ? run.baseline->get(field) : std::nullopt;
      text += str("  ", figure(loss, 4), before ? ", from " + figure(before, 4) + ',' : "", " on ",
                  printable_line(field.substr(rundir::kDatasetLoss.size())), '\n');
    }
  }
  if (const auto& line = run.baseline) {
    text += str("baseline: loss ", figure(line->get("eval_loss"), 4), ", token accuracy ",
                percent(line->get("eval_token_acc")), " before training\n");
  }
  const std::vector<rundir::Allocation>& allocations = run.allocations.list;
  for (const rundir::Allocation& allocation : allocations | std::views::reverse) {
    const std::string choice = describe_choice(allocation.layout);
    if (choice.empty()) continue;
    text += printable_line(str("layout: ", allocation.layout.mesh, ", ", choice)) + '\n';
    break;
  }
  if (!allocations.empty()) text += "allocations:\n" + allocation_lines(allocations);
  return text;
}

}  // namespace longhaul::report

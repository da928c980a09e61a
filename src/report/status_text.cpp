#include <algorithm>
#include <iomanip>
#include <ranges>
#include <vector>

#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/report/report.hpp"

#include "report/wording.hpp"

namespace longhaul::report {
namespace {

std::string allocation_table(const std::vector<rundir::Allocation>& allocations) {
  std::vector<AllocationCells> rows{allocation_headings()};
  for (const rundir::Allocation& allocation : allocations) rows.push_back(allocation_cells(allocation, rows.size()));
  std::array<size_t, std::tuple_size_v<AllocationCells>> widths{};
  for (const AllocationCells& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string table;
  for (const AllocationCells& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += str("  ", std::left, std::setw(static_cast<int>(widths[column])), row[column]);
    }
    std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
    table += printable(line) + '\n';
  }
  return table;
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
  }
  const std::vector<rundir::Allocation>& allocations = run.allocations.list;
  for (const rundir::Allocation& allocation : allocations | std::views::reverse) {
    const std::string choice = describe_choice(allocation.layout);
    if (choice.empty()) continue;
    text += printable_line(str("layout: ", allocation.layout.mesh, ", ", choice)) + '\n';
    break;
  }
  if (!allocations.empty()) text += "allocations:\n" + allocation_table(allocations);
  return text;
}

}  // namespace longhaul::report

#include "report/wording.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iomanip>

#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"

#include "base/utf8.hpp"

namespace longhaul::report {
namespace {

std::string describe(const rundir::Layout& layout) {
  if (layout.ranks == 0) return "-";
  return str(counted(layout.ranks, "rank"), " on ", counted(layout.nodes, "node"), ", ", layout.mesh, ", ",
             layout.device);
}

}  // namespace

std::string figure(std::optional<double> value, int decimals) {
  if (!value) return "-";
  if (!std::isfinite(*value)) return "not finite";
  if (std::abs(*value) >= 1e9) return str(std::setprecision(3), *value);
  return decimals == 0 ? with_commas(std::llround(*value)) : fixed(*value, decimals);
}

std::string percent(std::optional<double> share) {
  return share && std::isfinite(*share) ? figure(100 * *share, 1) + '%' : "-";
}

std::string local_time(double time) {
  const auto whole = static_cast<std::time_t>(std::clamp(time, 0.0, 1e11));
  std::tm local{};
  localtime_r(&whole, &local);
  return str(std::put_time(&local, "%Y-%m-%d %H:%M %Z"));
}

std::string share_done(const rundir::RunOverview& run) {
  const int64_t last = run.last_step.value_or(0);
  if (last <= 0 || last < run.global_step) return "";
  return str("of ", with_commas(last), " (", 100 * run.global_step / last, "%)");
}

std::string describe_choice(const rundir::Layout& layout) {
  if (layout.reason.empty()) return "";
  return str("micro-batch ", layout.micro_batch_size, ", ", layout.recomputation, ", about ",
             format_bytes(static_cast<double>(layout.estimated_bytes)), " a rank. Why: ", layout.reason);
}

std::string text_table(const std::vector<std::vector<std::string>>& rows, const std::string& indent) {
  std::vector<std::string> lines(rows.size(), indent);
  for (size_t column = 0; column < rows.front().size(); ++column) {
    size_t width = 0;
    for (const std::string& line : lines) width = std::max(width, count_characters(line));
    for (size_t row = 0; row < rows.size(); ++row) {
      std::string cell = rows[row][column];
      std::ranges::replace_if(cell, [](unsigned char letter) { return letter < ' '; }, ' ');
      if (column > 0) lines[row].append(width + 2 - count_characters(lines[row]), ' ');
      lines[row] += printable(cell);
    }
  }
  return join(lines, "\n") + '\n';
}

AllocationCells allocation_headings() { return {"#", "job", "start", "duration", "steps", "layout", "end"}; }

AllocationCells allocation_cells(const rundir::Allocation& allocation, size_t number) {
  const int64_t first = allocation.start_step + 1, last = allocation.end_step;
  return {str(number),
          allocation.job_id.empty() ? "-" : allocation.job_id,
          local_time(allocation.start_time),
          format_duration(allocation.seconds()),
          last < first ? "none" : (last == first ? "" : with_commas(first) + '-') + with_commas(last),
          describe(allocation.layout),
          allocation.state + (allocation.reason.empty() ? "" : ": " + allocation.reason)};
}

}  // namespace longhaul::report

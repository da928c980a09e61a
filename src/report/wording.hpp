#pragma once

#include <optional>
#include <string>
#include <vector>

#include "longhaul/rundir/run_status.hpp"

// The phrases that the status text and the page share. All are plain text.
namespace longhaul::report {

std::string figure(std::optional<double> value, int decimals);  // 1.2346, 3.1e+12, "not finite", or "-" for none
std::string percent(std::optional<double> share);               // 41.2%
std::string local_time(double time);                            // 2026-03-01 14:05 CET

std::string share_done(const rundir::RunOverview& run);  // "of 400 (25%)"; empty if the end is not known

// Rows of equally many cells in aligned columns, fit for a terminal.
std::string text_table(const std::vector<std::vector<std::string>>& rows, const std::string& indent);

// A row of the table of allocations.
using AllocationCells = std::vector<std::string>;
AllocationCells allocation_headings();
AllocationCells allocation_cells(const rundir::Allocation& allocation, size_t number);

// What the table has no room for, and why the layout was taken. Empty where that was not recorded.
std::string describe_choice(const rundir::Layout& layout);

}  // namespace longhaul::report

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/rundir/run_status.hpp"

// Runs, told to a person.
namespace longhaul::report {

std::string status_text(const rundir::RunOverview& run);

// One page with no script and no link to anything outside it. Its size does not grow with the log's.
std::string html_page(const rundir::RunOverview& run, const std::filesystem::path& directory);
bool is_own_page(std::string_view text);  // whether one of these functions wrote it

struct NamedRun {
  std::filesystem::path directory;
  rundir::RunOverview run;
};

// The same for several runs side by side, with the keys in which they differ.
std::string comparison_text(const std::vector<NamedRun>& runs);
std::string comparison_json(const std::vector<NamedRun>& runs);
std::string comparison_page(const std::vector<NamedRun>& runs);

}  // namespace longhaul::report

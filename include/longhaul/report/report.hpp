#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "longhaul/rundir/run_status.hpp"

// A run, told to a person.
namespace longhaul::report {

std::string status_text(const rundir::RunOverview& run);

// One page with no script and no link to anything outside it. Its size does not grow with the log's.
std::string html_page(const rundir::RunOverview& run, const std::filesystem::path& directory);
bool is_own_page(std::string_view text);  // whether html_page() wrote it

}  // namespace longhaul::report

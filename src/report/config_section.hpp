#pragma once

#include <filesystem>
#include <string>

#include "longhaul/rundir/run_status.hpp"

#include "base/json.hpp"
#include "report/html.hpp"

namespace longhaul::report {

// The keys of an args.json. Null if it is missing or damaged.
Json read_args(const std::filesystem::path& args_file);

// A key's value in words, with `separator` between the items of a list.
std::string shown_value(const std::string& key, const Json& value, const std::string& separator);

// Every key of the latest launch, by area, with those that the user set marked.
Html config_section(const rundir::RunOverview& run);

}  // namespace longhaul::report

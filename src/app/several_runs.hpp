#pragma once

#include <vector>

#include "longhaul/config/run_config.hpp"
#include "longhaul/report/report.hpp"

namespace longhaul::app {

// The runs of several directories, or of a sweep's. Empty where the arguments name one run.
std::vector<report::NamedRun> several_runs(const CommandLine& line);

}  // namespace longhaul::app

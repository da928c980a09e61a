#pragma once

#include <optional>

#include "longhaul/rundir/run_status.hpp"

#include "report/curves.hpp"
#include "report/html.hpp"

namespace longhaul::report {

// Charts of the experts' loads, and a row for each layer. Nothing for a model without experts.
std::optional<Html> experts_section(const rundir::RunOverview& run, const Curves& curves);

}  // namespace longhaul::report

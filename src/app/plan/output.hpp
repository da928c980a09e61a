#pragma once

#include <string>

#include "app/plan/forecast.hpp"
#include "base/json.hpp"

// A plan as JSON, which docs/plan.md describes, and the text that is made from that.
namespace longhaul::app {

Json plan_json(const Forecast& forecast, double time_limit);

// A row of the table for a range of nodes.
Json table_row(const Forecast& forecast, double time_limit);
Json refused_row(const Allocation& allocation, const std::string& refusal);

std::string plan_text(const Json& plan);

}  // namespace longhaul::app

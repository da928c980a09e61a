#pragma once

#include "longhaul/config/run_config.hpp"
#include "longhaul/data/dataset.hpp"

namespace longhaul::app {

// With the model and the template that `train` would take from an adapter.
RunConfig load_resolved_config(const CommandLine& line);

// Finds the model and reads its config.json, but no weights.
data::ModelFacts read_model_facts(const RunConfig& config);

}  // namespace longhaul::app

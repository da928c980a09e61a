#pragma once

#include "longhaul/config/run_config.hpp"
#include "longhaul/data/dataset.hpp"

namespace longhaul::app {

// Finds the model and reads its config.json, but no weights.
data::ModelFacts read_model_facts(const RunConfig& config);

}  // namespace longhaul::app

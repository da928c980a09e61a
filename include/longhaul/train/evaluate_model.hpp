#pragma once

#include "longhaul/cluster/cluster.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/train/evaluation.hpp"

namespace longhaul::train {

// The model, with `adapters` if given, on the validation data, under the config's layout. It holds the weights alone.
// Collective; throws cluster::Agreed.
Evaluation evaluate_model(const RunConfig& config, const cluster::Cluster& cluster);

}  // namespace longhaul::train

#pragma once

#include <optional>

#include "longhaul/cluster/cluster.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/train/evaluation.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::train {

// The model, with `adapters` if given, on the validation data, under the config's layout. It holds the weights alone.
// `trained` stands for the model's own weights, if it is given. Collective; throws cluster::Agreed.
Evaluation evaluate_model(const RunConfig& config, const std::optional<weights::Source>& trained,
                          const cluster::Cluster& cluster);

}  // namespace longhaul::train

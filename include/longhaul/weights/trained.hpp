#pragma once

#include <filesystem>
#include <memory>

#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::weights {

// The whole model of a checkpoint that has no adapters, with what the run did not train.
Source whole_model_source(const std::shared_ptr<const checkpoint::Checkpoint>& checkpoint,
                          const checkpoint::Untrained& untrained);

// Refuses a base whose sampled weights are not those that the manifest's run began with.
void check_base(const checkpoint::Manifest& manifest, const std::filesystem::path& directory);

}  // namespace longhaul::weights

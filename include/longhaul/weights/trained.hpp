#pragma once

#include <filesystem>
#include <memory>

#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/weights/initial.hpp"

namespace longhaul::weights {

// A source's weights, read as a checkpoint's are.
checkpoint::ReadTensor read_by_name(const Source& source, const ModelSpec& model, const Tuning& tuning);

// The whole model of a checkpoint that has no adapters, with what the run did not train.
Source whole_model_source(const std::shared_ptr<const checkpoint::Checkpoint>& checkpoint,
                          const checkpoint::Untrained& untrained);

// Such a source as a model's weights: in 4 bits where its formats say so, and otherwise plain.
InitialWeights weights_of(const Source& trained, const ModelSpec& model);

// Refuses a base whose sampled weights are not those that the manifest's run began with.
void check_base(const checkpoint::Manifest& manifest, const std::filesystem::path& directory);

}  // namespace longhaul::weights

#pragma once

#include <filesystem>
#include <string>

#include "longhaul/config/model_config.hpp"
#include "longhaul/state/stored_state.hpp"

namespace longhaul::train {

// The weights that a run begins with.
struct InitialWeights {
  state::Source source;
  std::string dtype;        // in which the trained ones are exported
  std::string fingerprint;  // tells this model from another
};

// As model_init says. Refuses stored weights that do not match the config.
InitialWeights open_initial_weights(const std::filesystem::path& directory, const ModelConfig& model,
                                    const RunConfig& run);

// Each value depends on the seed, its tensor's name and its position alone. With `everywhere`, norms and biases are
// drawn too, around their usual values.
state::Source random_source(int64_t seed, double deviation, bool everywhere = false);

// `checkpoint` must outlive the source.
state::Source checkpoint_source(const store::Checkpoint& checkpoint);

}  // namespace longhaul::train

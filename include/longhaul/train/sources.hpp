#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/config/model_config.hpp"
#include "longhaul/state/stored_state.hpp"
#include "longhaul/store/adapter.hpp"

namespace longhaul::train {

// The weights that a run begins with.
struct InitialWeights {
  state::Source source;
  std::string dtype;        // in which the trained ones are exported
  std::string fingerprint;  // tells this model from another
};

// The model's own, as model_init says. Refuses stored weights that do not match the config.
InitialWeights open_base_weights(const std::filesystem::path& directory, const ModelConfig& model,
                                 const RunConfig& run);

// With the adapters that the run has: those of `adapters`, or new ones. Refuses tuning keys that do not fit the model.
InitialWeights open_initial_weights(const std::filesystem::path& directory, const ModelConfig& model,
                                    const RunConfig& run);

// The same for a model without adapters, whose weights have them merged in and rounded as in an export to `dtype`.
InitialWeights open_merged_weights(const std::filesystem::path& directory, const ModelConfig& model,
                                   const RunConfig& run, const std::string& dtype);

// Takes the LoRA keys from `adapters`, refusing any that were given otherwise. A `model` that is itself an adapter, or
// none, becomes that adapter's base. Unless the run names a chat template, it gets the one that the adapter learned,
// and likewise the keys that the adapter records.
RunConfig resolve_adapter_base(RunConfig run);

// For evaluating or asking a whole model: with the keys that its export records, such as the system message.
RunConfig as_it_was_trained(const RunConfig& run);

// Reads the weights that a checkpoint leaves out, from `model` or else from where the run had them.
store::ReadTensor open_frozen_weights(const store::Manifest& manifest, const std::optional<std::string>& model);

// Each value depends on the seed, its tensor's name and its position alone. With `everywhere`, norms and biases are
// drawn too, around their usual values.
state::Source random_source(int64_t seed, double deviation, bool everywhere = false);

// `checkpoint` must outlive the source.
state::Source checkpoint_source(const store::Checkpoint& checkpoint);

}  // namespace longhaul::train

#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::weights {

// The weights that a run begins with.
struct InitialWeights {
  Source source;
  std::string dtype;                             // in which the trained ones are exported
  std::string fingerprint;                       // tells this model from another
  std::map<std::string, std::string> spellings;  // see checkpoint::ModelSource
  std::set<std::string> float32_tensors;         // likewise
  Arrangements arrangements;                     // likewise
  std::vector<std::string> copied;               // see checkpoint::FrozenBase
  std::string tower_flaw;                        // why the files cannot give the frozen tower, if they cannot
  std::string tower_fingerprint;                 // else this, if they have one
  WeightFormats formats;                         // in which the source can give frozen tensors

  // Takes such a tower from the model, so that only pictures are refused.
  void drop_flawed_tower(ModelSpec& model) const;

  // That, and gives the model those formats.
  void apply_to(ModelSpec& model) const {
    drop_flawed_tower(model);
    model.formats = formats;
  }
};

// load_model_spec, for a run that may have new_special_tokens. It first sets their ids in `run`.
ModelSpec load_model(const std::filesystem::path& directory, RunConfig& run);

// The model's own, as model_init says. Refuses stored weights that do not match the config.
InitialWeights open_base_weights(const std::filesystem::path& directory, const ModelSpec& model, const RunConfig& run);

// With the adapters that the run has: those of `adapters`, or new ones. Refuses tuning keys that do not fit the model.
InitialWeights open_initial_weights(const std::filesystem::path& directory, const ModelSpec& model,
                                    const RunConfig& run);

// The same for a model without adapters, whose weights have them merged in and rounded as in an export to `dtype`.
InitialWeights open_merged_weights(const std::filesystem::path& directory, const ModelSpec& model, const RunConfig& run,
                                   const std::string& dtype);

// Takes the LoRA keys from `adapters`, refusing any that were given otherwise. A `model` that is itself an adapter, or
// none, becomes that adapter's base. Unless the run names a chat template, it gets the one that the adapter learned,
// and likewise the keys that the adapter records.
RunConfig resolve_adapter_base(RunConfig run);

// For evaluating or asking a whole model: with the keys that its export records, such as the system message.
RunConfig as_it_was_trained(const RunConfig& run);

// Makes the model hold those sides of its tower of which a checkpoint's run has frozen tensors.
void hold_stored_tower(const checkpoint::Manifest& manifest, ModelSpec& model);

// The tensors that a checkpoint in `run_directory` leaves out: those kept there, or else from `model`, or else from
// where the run had them.
checkpoint::Untrained open_untrained(const checkpoint::Manifest& manifest, const std::filesystem::path& run_directory,
                                     const std::optional<std::string>& model);

}  // namespace longhaul::weights

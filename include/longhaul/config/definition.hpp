#pragma once

#include <array>
#include <map>
#include <span>
#include <string>

#include "longhaul/config/run_config.hpp"

// How the values that a run began with outlast changes in the keys and their defaults.
namespace longhaul {

// What defining_keys() gives and a checkpoint stores: each key's value as JSON.
using Definition = std::map<std::string, std::string>;

// Adds each defining key that is newer than `stored`, at the value that held before the key existed.
Definition with_implied_keys(Definition stored);

// The config for continuing a run that began with `stored`. A key whose value the first launch settles takes that
// run's, unless it is given or resume_allow_changes names it.
RunConfig keep_begun_values(RunConfig config, const Definition& stored);

// The keys that say how a run's base is quantized.
inline constexpr std::array kQuantizationKeys{"quant_bits", "bnb_4bit_quant_type", "bnb_4bit_use_double_quant"};

// `config` with the values that these keys have in `stored`, as far as it has them.
RunConfig with_stored_values(RunConfig config, const Definition& stored, std::span<const char* const> names);

// For a first reading of the model, whose limit is needed to tell whether the run has begun. That reading then refuses
// nothing that a begun run may keep.
RunConfig as_if_begun(RunConfig config);

// Whether resume_allow_changes names the key, or one that it follows.
bool may_change(const RunConfig& config, const std::string& key);

}  // namespace longhaul

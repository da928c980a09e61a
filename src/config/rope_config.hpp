#pragma once

#include "longhaul/config/model_config.hpp"

#include "config/fields.hpp"

// `max_positions` is config.json's max_position_embeddings, or the family's default for it.
namespace longhaul {

// From config.json, in the rope_scaling or the rope_parameters spelling.
RopeConfig read_rope(const Fields& config, int64_t head_size, int64_t max_positions);

// The longest sequence. As in vLLM, the linear type multiplies max_positions by its factor, and yarn its original
// length. That does not hold for Gemma 3, whose max_positions is scaled already.
int64_t position_limit(const Fields& config, int64_t max_positions);

// Puts the key rope_scaling into config.json, in the spelling that it uses, and extends its length limit. Refuses, with
// the setting that extends the model, one that would undo the model's own scaling, unless the run has trained with it.
void override_rope(Json& config, const std::string& where, const RunConfig& run, int64_t max_positions);

// For an export: transformers 4 reads only rope_theta and rope_scaling, and transformers 5 writes only rope_parameters.
void spell_rope_both_ways(Json& config);

}  // namespace longhaul

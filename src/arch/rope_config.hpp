#pragma once

#include "longhaul/arch/model_spec.hpp"

#include "config/fields.hpp"

// `max_positions` is config.json's max_position_embeddings, or the family's default for it.
namespace longhaul {

constexpr const char *kFullLayers = "full_attention", *kSlidingLayers = "sliding_attention";
constexpr const char* kOriginalLength = "original_max_position_embeddings";

// From config.json, in the rope_scaling or the rope_parameters spelling, with the fields that older configs keep at the
// top level.
Json rope_section(const Fields& config);

// The same for one type of layer, where each has its own. A scaling that names no type is that of the full layers.
Json rope_section(const Fields& config, const std::string& layer_type, double default_theta);

struct RopeRules {
  int64_t head_size = 0, max_positions = 0;
  bool may_be_partial = false;  // partial_rotary_factor leaves the end of a head alone
  bool grows_queries = false;   // by llama_4_scaling_beta
  bool has_image_axes = false;  // M-RoPE, all of whose axes give text the same positions
};
RopeSpec read_rope(const Fields& config, Json section, const RopeRules& rules);

// The longest sequence. As in vLLM, the linear type multiplies max_positions by its factor, and yarn its original
// length. That does not hold for Gemma 3, whose max_positions is scaled already.
int64_t position_limit(const Fields& config, int64_t max_positions);

// Puts the key rope_scaling into config.json, in the spelling that it uses, and extends its length limit. Refuses, with
// the setting that extends the model, one that would undo the model's own scaling, unless the run has trained with it.
void override_rope(Json& config, const std::string& where, const RunConfig& run, int64_t max_positions);

// For an export: transformers 4 reads only rope_theta and rope_scaling, and transformers 5 writes only rope_parameters.
void spell_rope_both_ways(Json& config);

}  // namespace longhaul

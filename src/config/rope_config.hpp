#pragma once

#include "longhaul/config/model_config.hpp"

#include "config/fields.hpp"

namespace longhaul {

// From config.json, in the rope_scaling or the rope_parameters spelling.
RopeConfig read_rope(const Fields& config, int64_t head_size, int64_t max_positions);

// Puts the key rope_scaling into config.json, in the spelling that it uses, and extends its length limit.
void override_rope(Json& config, const std::string& where, const Json& scaling, int64_t max_positions);

}  // namespace longhaul

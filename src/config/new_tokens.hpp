#pragma once

#include "longhaul/config/run_config.hpp"

#include "config/complaints.hpp"

namespace longhaul {

// Replaces each .txt file in new_special_tokens with its words, as ms-swift does, and drops repeats. From here on the
// tokens stand for the file, so a run notices a change in it.
void read_new_tokens(RunConfig& config, Complaints& complaints);

}  // namespace longhaul

#pragma once

#include <string>
#include <vector>

#include "longhaul/config/run_config.hpp"

namespace longhaul {

// One run of a sweep.
struct Variant {
  std::string name;  // of its directory: "learning_rate=1e-4,lora_rank=8"
  CommandLine line;  // for `train`: with its values, and with that directory in the config's output_dir
};

// Every combination of the values of each `--sweep KEY=VALUE,VALUE`, with the last key changing fastest. The lines have
// not been loaded, but for the first.
std::vector<Variant> sweep_variants(CommandLine line);

// Whether a directory's name is of that form.
bool is_variant_name(const std::string& name);

}  // namespace longhaul

#pragma once

#include <filesystem>
#include <set>

#include "longhaul/generate/sampler.hpp"

namespace longhaul::generate {

// What a model's makers say of generating with it.
struct Habits {
  Sampling sampling;  // greedy, whatever they say
  std::set<int32_t> stop_tokens;
};

// From the directory's generation_config.json, or else its config.json.
Habits read_habits(const std::filesystem::path& directory);

}  // namespace longhaul::generate

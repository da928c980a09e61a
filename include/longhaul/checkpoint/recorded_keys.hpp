#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "longhaul/config/definition.hpp"

// The keys that belong to what was trained, and that no file of transformers or PEFT has a place for.
namespace longhaul::checkpoint {

constexpr const char* kRecordedKeysName = "longhaul.json";

// That file's text; empty if the run set none of them. A whole model has its rope_scaling and max_model_len in
// config.json.
std::string recorded_keys_text(const Definition& run, bool is_adapter);

// Takes each key that the export in `directory` records, unless it is given.
RunConfig with_recorded_keys(RunConfig run, const std::filesystem::path& directory);

// The key new_special_tokens of a run, and of the export in `directory`.
std::vector<std::string> new_tokens_of(const Definition& run);
std::vector<std::string> recorded_new_tokens(const std::filesystem::path& directory);

}  // namespace longhaul::checkpoint

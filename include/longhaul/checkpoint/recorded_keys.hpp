#pragma once

#include <filesystem>
#include <string>

#include "longhaul/config/definition.hpp"

// The keys that belong to what was trained, and that no file of transformers or PEFT has a place for.
namespace longhaul::checkpoint {

constexpr const char* kRecordedKeysName = "longhaul.json";

// That file's text; empty if the run set none of them. A whole model has its rope_scaling in config.json.
std::string recorded_keys_text(const Definition& run, bool is_adapter);

// Takes each key that the export in `directory` records, unless it is given.
RunConfig with_recorded_keys(RunConfig run, const std::filesystem::path& directory);

}  // namespace longhaul::checkpoint

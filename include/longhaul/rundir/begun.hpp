#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/config/definition.hpp"

// What the run in output_dir began with. One process's work: it does not communicate.
namespace longhaul::rundir {

// The definition of the run that a launch continues; nothing for a new run. The last two are RunDirectory's findings.
std::optional<Definition> begun_definition(const RunConfig& config,
                                           const std::vector<std::filesystem::path>& checkpoints, bool is_finished);

// The config as `train` would take it, for a command that does not hold the run directory. max_length is resolved.
RunConfig as_continued(const RunConfig& config);

// Whether a launch has begun to train in output_dir.
bool holds_a_run(const std::filesystem::path& output_dir);

// Whether the latest such launch had this value for `model`, `dataset` or a defining key. False if that cannot be read.
bool was_launched_with(const std::filesystem::path& output_dir, const std::string& key, const std::string& value);

}  // namespace longhaul::rundir

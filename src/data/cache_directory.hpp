#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/config/run_config.hpp"

#include "base/json.hpp"

// The files in cache_dir: their names, the notes beside them, and which of them stay. docs/data.md has the rules.
namespace longhaul::data {

constexpr std::string_view kDigestPrefix = ".digest-";

// cache_dir or its default, absolute. Nothing if there is no HOME to default to.
std::optional<std::filesystem::path> find_cache_directory(const RunConfig& config);

// `dataset` and `key` are digests: of the data alone, and of all that the rows depend on.
std::string row_file_name(const std::string& dataset, const std::string& key);

// A note is a small JSON object that only its owner can read. The cache works without them, so these never throw, and
// a note that is missing, damaged or of another format reads as empty.
Json read_note(const std::filesystem::path& file);
void write_note(const std::filesystem::path& file, Json note);

void mark_used(const std::filesystem::path& file);

// Keeps `row_file` for the run in `output_dir`, until release_claims() or until that directory is gone.
void claim(const std::filesystem::path& row_file, const std::filesystem::path& output_dir);

// Takes from all the user's own row files of `dataset` whatever permissions its `files` no longer give.
void restrict_copies(const std::filesystem::path& directory, const std::string& dataset,
                     const std::vector<std::filesystem::path>& files);

// Removes what killed jobs left, and the user's own unclaimed files beyond the bounds that `copies` sets.
void prune_cache(const std::filesystem::path& directory, int64_t copies);

}  // namespace longhaul::data

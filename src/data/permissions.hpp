#pragma once

#include <filesystem>
#include <optional>
#include <vector>

// A copy of data may be read only by those who can read every one of its sources. Failures are std::system_errors.
namespace longhaul::data {

// The files that a copy is made from; nothing where they are not all known, so that it is its owner's alone.
using Origins = std::optional<std::vector<std::filesystem::path>>;

// Creates an empty file, which from its first moment is no more readable than `origins` and the umask allow.
void create_copy_of(const Origins& origins, const std::filesystem::path& file);

// Takes from a file of one's own whatever permissions `origins` no longer give.
void restrict_copy_of(const Origins& origins, const std::filesystem::path& file);

}  // namespace longhaul::data

#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace longhaul::data {

// A digest of the files' content, in their order. It is read on `threads` threads, and can be stopped.
std::string content_digest(const std::vector<std::filesystem::path>& files, int threads);

// The same. That of much data is noted in `directory`, and is not computed again while every file keeps its inode,
// size and times. The time of the last change, unlike that of the last write, cannot be set back.
std::string noted_content_digest(const std::vector<std::filesystem::path>& files, int threads,
                                 const std::filesystem::path& directory);

}  // namespace longhaul::data

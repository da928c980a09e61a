#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/cluster/communicator.hpp"

namespace longhaul::checkpoint {

// Collective. Each rank reserves `own_bytes` in a file of its own below `directory`, as a save would, and gives them
// back: unlike the free space that a file system reports, that counts quotas, inodes and each node's own mount.
// Returns what stands in the way, naming the rank and its host, or nothing.
std::optional<std::string> try_room(const std::filesystem::path& directory, int64_t own_bytes,
                                    const cluster::Communicator& ranks);

// What the file system reports, if it does.
std::optional<double> free_bytes(const std::filesystem::path& directory);

}  // namespace longhaul::checkpoint

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/cluster/communicator.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul::checkpoint {

// Collective. Each rank reserves `own_bytes` in a file of its own below `directory`, as a save would, and gives them
// back: unlike the free space that a file system reports, that counts quotas, inodes and each node's own mount.
// Returns what stands in the way, naming the rank and its host, or nothing.
std::optional<std::string> try_room(const std::filesystem::path& directory, int64_t own_bytes,
                                    const cluster::Communicator& ranks);

// Of the weights in final/ and any final-merged/, for the run in `directory`.
double finished_bytes(const RunConfig& run, const Manifest& manifest, const std::filesystem::path& directory);

// What the rest of a run writes.
struct LaterSaves {
  int64_t steps = 0;
  int64_t present = 0;  // checkpoints
  double checkpoint_bytes = 0, final_bytes = 0;
};

// Warns if the file system of `directory`, which need not exist yet, reports less free space than that.
void warn_of_later_saves(const RunConfig& run, const std::filesystem::path& directory, const LaterSaves& later);

}  // namespace longhaul::checkpoint

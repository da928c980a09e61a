#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/store/checkpoint.hpp"

namespace longhaul::store {

// Writes the model directory that transformers loads, a few megabytes at a time. It appears whole, in place of any
// directory at `to`, or not at all. `dtype` replaces the base model's type.
void export_model(const Checkpoint& checkpoint, const std::filesystem::path& to, int64_t max_shard_size,
                  const std::optional<std::string>& dtype);

// The same, collectively, with the files dealt among the ranks. A stop request does not interrupt it.
// A failure is a cluster::Agreed.
void export_model(const Checkpoint& checkpoint, const std::filesystem::path& to, int64_t max_shard_size,
                  const cluster::Communicator& ranks);

}  // namespace longhaul::store

#pragma once

#include <functional>
#include <vector>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/checkpoint/saver.hpp"
#include "longhaul/cluster/communicator.hpp"

namespace longhaul::checkpoint {

// Collective. Calls `use` on rank 0 with a checkpoint that is in no file: each read fetches its box from the ranks that
// hold it in their `regions`. Only the calling thread may read. A failure is a cluster::Agreed.
void with_unsaved_weights(const Manifest& manifest, const std::vector<Region>& regions,
                          const cluster::Communicator& ranks, const std::function<void(const Checkpoint&)>& use);

}  // namespace longhaul::checkpoint

#pragma once

#include <functional>
#include <vector>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/store/checkpoint.hpp"
#include "longhaul/store/saver.hpp"

namespace longhaul::store {

// Collective. Calls `use` on rank 0 with a checkpoint that is in no file: each read fetches its box from the ranks that
// hold it in their `regions`. Only the calling thread may read. A failure is a cluster::Agreed.
void with_unsaved_weights(const Manifest& manifest, const std::vector<Region>& regions,
                          const cluster::Communicator& ranks, const std::function<void(const Checkpoint&)>& use);

}  // namespace longhaul::store

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "longhaul/comm/group.hpp"

namespace longhaul::comm {

struct CollectiveCheck {
  std::string name;             // all_reduce float32
  bool passed = false;          // on every rank of the group
  double bytes_per_second = 0;  // that each rank sends; 0 in a group of one
};

// Collective. Runs each collective on tensors of about `bytes`, checks every value, and then times it.
// The rates assume the least traffic that each needs, as a "bus bandwidth" does, so they compare with a link's speed.
std::vector<CollectiveCheck> check_collectives(Transport& transport, Group& group, const kernels::Device& device,
                                               int64_t bytes);

}  // namespace longhaul::comm

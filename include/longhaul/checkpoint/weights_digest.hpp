#pragma once

#include <cstdint>
#include <string>

#include "longhaul/base/box.hpp"
#include "longhaul/cluster/communicator.hpp"

namespace longhaul::checkpoint {

// A sum of one hash for each float32 value and its place, so any ranks may take any boxes in any order, and the files'
// type and sharding do not matter. It detects accidents, not attacks. Checkpoints hold it, so it must never change.
struct WeightsDigest {
  uint64_t sum = 0;

  void add(const TensorInfo& tensor, const Box& box, const float* values);
  WeightsDigest over(const cluster::Communicator& ranks) const;  // collective
  std::string hex() const;
};

}  // namespace longhaul::checkpoint

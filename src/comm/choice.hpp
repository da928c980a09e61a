#pragma once

#include <string>
#include <vector>

namespace longhaul::comm {

struct Hardware {
  bool built_with_nccl = false;
  std::vector<std::string> gpus;  // the identity of each rank's; empty for a rank on a CPU
  bool nccl_may_share = false;    // the user has told NCCL to allow two ranks on one GPU
};

// Whether the key `transport` means NCCL here. Refuses what cannot work, and warns if `auto` has to avoid NCCL on GPUs.
bool chooses_nccl(const std::string& kind, const Hardware& hardware);

}  // namespace longhaul::comm

#pragma once

#include <filesystem>
#include <string>

namespace longhaul::comm {

// Of the whole job.
struct Hardware {
  bool built_with_nccl = false;
  bool on_gpus = false;
  bool shared = false;     // some ranks are on one card, or on MIG slices of one
  bool may_share = false;  // the key share_gpus
  bool isolated = false;   // a cgroup hides some rank's GPU from another rank of its node
};

// Whether the key `transport` means NCCL here. Refuses what cannot work, and warns if `auto` has to avoid NCCL on GPUs.
bool chooses_nccl(const std::string& kind, const Hardware& hardware);

// The GPUs' device files in `devices` that this process may use, whatever CUDA_VISIBLE_DEVICES says.
std::string usable_gpu_files(const std::filesystem::path& devices);

}  // namespace longhaul::comm

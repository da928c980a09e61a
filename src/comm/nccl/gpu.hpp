#pragma once

#include <memory>
#include <string>

#include "longhaul/comm/group.hpp"

// The part of this layer that only a GPU runs.
namespace longhaul::comm {

std::string gpu_identity(at::Device place);  // the same in every process, whichever GPUs each can see

std::unique_ptr<Transport> open_nccl_on_gpu(const cluster::Cluster& cluster, const kernels::Device& device,
                                            double timeout_s);

}  // namespace longhaul::comm

#pragma once

#include <memory>
#include <string>

#include "longhaul/comm/group.hpp"

// The part of this layer that only a GPU runs.
namespace longhaul::comm {

// On the node's PCI bus, by which NCCL tells GPUs apart. The MIG slices of a card all have the same.
std::string card_address(at::Device place);

std::unique_ptr<Transport> open_nccl_on_gpu(const cluster::Cluster& cluster, const kernels::Device& device,
                                            double timeout_s, bool shares_gpus);

}  // namespace longhaul::comm

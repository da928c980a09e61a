#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "longhaul/comm/group.hpp"

// Which network NCCL took, and whether the node has a better one. NCCL falls back to sockets without a word.
namespace longhaul::comm {

// `topology` is what NCCL wrote to NCCL_TOPO_DUMP_FILE. `sysfs` is /sys, which lists the node's cards.
Network find_network(std::string_view topology, const std::filesystem::path& sysfs);

// Collective. One account of every rank's. Within one node the network does not matter, so there is no fault.
Network gather_networks(const Network& own, const cluster::Cluster& cluster, int nodes);

}  // namespace longhaul::comm

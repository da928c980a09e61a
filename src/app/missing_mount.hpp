#pragma once

#include <optional>
#include <string>

#include "longhaul/cluster/cluster.hpp"
#include "longhaul/config/run_config.hpp"

// A path that is not there looks like bad input, but may be one node's lack of a mount. These look again at the paths
// that `refusal` names, and if a node is at fault, give all ranks the message to fail with. Both are collective.
namespace longhaul::app {

std::optional<std::string> missing_mount(const CommandLine& line, const std::string& refusal,
                                         const cluster::Cluster& cluster);
std::optional<std::string> missing_mount(const RunConfig& config, const std::string& refusal,
                                         const cluster::Cluster& cluster);

}  // namespace longhaul::app

#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace longhaul::cluster {

// The processes that this node's kernel has killed for lack of memory, its own or a cgroup's, since it started.
struct OomKills {
  std::string boot_id;  // no other node has the same, nor this one after a restart
  int64_t count = 0;
};

std::optional<OomKills> read_oom_kills();

}  // namespace longhaul::cluster

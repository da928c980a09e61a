#include "longhaul/cluster/oom_kills.hpp"

#include <fstream>

namespace longhaul::cluster {

std::optional<OomKills> read_oom_kills() {
  OomKills kills;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> kills.boot_id)) return std::nullopt;
  std::ifstream counters("/proc/vmstat");
  for (std::string name; counters >> name >> kills.count;) {
    if (name == "oom_kill") return kills;
  }
  return std::nullopt;
}

}  // namespace longhaul::cluster

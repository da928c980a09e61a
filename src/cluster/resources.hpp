#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

// The cores and memory that Linux grants this process. `root` is where /proc and /sys are found.
namespace longhaul::cluster {

struct CpuGrant {
  std::vector<int> cpus;                           // the affinity mask
  double quota = std::numeric_limits<int>::max();  // in cores: the tightest of the enclosing cgroups
  std::string quota_owner;                         // the cgroup that sets it
};

CpuGrant read_cpu_grant(const std::filesystem::path& root = "/");
std::string to_text(const CpuGrant& grant);
CpuGrant cpu_grant_from_text(const std::string& text);

// The whole cores, at least one, that fall to `mine` when each CPU and quota is divided among those who hold it.
// `node` includes `mine`.
int share_of_cores(const CpuGrant& mine, const std::vector<CpuGrant>& node);

int64_t read_available_bytes(const std::filesystem::path& root = "/");
int64_t read_total_bytes(const std::filesystem::path& root = "/");

}  // namespace longhaul::cluster

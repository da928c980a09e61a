#include "cluster/resources.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>

#include "longhaul/base/text.hpp"

namespace longhaul::cluster {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& commas, const std::string& item) {
  return ("," + commas + ",").find("," + item + ",") != std::string::npos;
}

// This process's cgroup and those above it, in version 2 and in version 1's hierarchy of `controller`.
// A container may see only the top of them; the others then hold no files.
std::vector<fs::path> enclosing_cgroups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> groups;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    if (!controllers.empty() && !lists(controllers, controller)) continue;
    groups.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const fs::path& part : fs::path(path).relative_path()) groups.push_back(groups.back() / part);
  }
  return groups;
}

// Nothing for a missing file, and for "max" and -1, which mean no limit.
std::optional<int64_t> number_in(const fs::path& file, int position = 0) {
  std::ifstream in(file);
  int64_t number = -1;
  for (int read = 0; read <= position; ++read) in >> number;
  if (!in || number < 0) return std::nullopt;
  return number;
}

std::optional<int64_t> number_after(const fs::path& file, const std::string& key) {
  std::ifstream in(file);
  int64_t number = 0;
  for (std::string word; in >> word;) {
    if (word == key && in >> number) return number;
  }
  return std::nullopt;
}

std::optional<double> cpu_quota(const fs::path& group) {
  auto time = number_in(group / "cpu.max"), period = number_in(group / "cpu.max", 1);
  if (!time) {
    time = number_in(group / "cpu.cfs_quota_us");
    period = number_in(group / "cpu.cfs_period_us");
  }
  if (!time || !period) return std::nullopt;
  return static_cast<double>(*time) / static_cast<double>(*period);
}

std::optional<int64_t> memory_limit(const fs::path& group) {
  const auto limit = number_in(group / "memory.max");
  return limit ? limit : number_in(group / "memory.limit_in_bytes");
}

// Cached file pages count as used, but the kernel gives them up on demand.
std::optional<int64_t> memory_left(const fs::path& group) {
  const bool version_2 = number_in(group / "memory.current").has_value();
  const auto limit = memory_limit(group);
  if (!limit) return std::nullopt;
  int64_t used = number_in(group / (version_2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  for (const char* cached : {"active_file", "inactive_file"}) {
    used -= number_after(group / "memory.stat", str(version_2 ? "" : "total_", cached)).value_or(0);
  }
  return *limit - std::clamp<int64_t>(used, 0, *limit);
}

std::vector<int> affinity_mask() {
  std::vector<cpu_set_t> mask(16);  // one set holds only 1,024 CPUs
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return {0};
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < bytes * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

}  // namespace

CpuGrant read_cpu_grant(const fs::path& root) {
  CpuGrant grant{.cpus = affinity_mask()};
  for (const fs::path& group : enclosing_cgroups(root, "cpu")) {
    if (const auto quota = cpu_quota(group); quota && *quota < grant.quota) {
      grant.quota = *quota;
      grant.quota_owner = group;
    }
  }
  return grant;
}

std::string to_text(const CpuGrant& grant) {
  return str(grant.quota_owner, '\n', grant.quota, ' ', join(grant.cpus, " "));
}

CpuGrant cpu_grant_from_text(const std::string& text) {
  CpuGrant grant;
  std::istringstream in(text);
  std::getline(in, grant.quota_owner);
  in >> grant.quota;
  for (int cpu = 0; in >> cpu;) grant.cpus.push_back(cpu);
  return grant;
}

int share_of_cores(const CpuGrant& mine, const std::vector<CpuGrant>& node) {
  std::map<int, int> holders;
  int quota_holders = 0;
  for (const CpuGrant& grant : node) {
    for (const int cpu : grant.cpus) ++holders[cpu];
    if (grant.quota_owner == mine.quota_owner) ++quota_holders;
  }
  double cores = 0;
  for (const int cpu : mine.cpus) cores += 1.0 / holders.at(cpu);
  constexpr double rounding = 1e-6;
  return std::max(1, static_cast<int>(std::min(cores, mine.quota / quota_holders) + rounding));
}

int64_t read_available_bytes(const fs::path& root) {
  const auto kibibytes = number_after(root / "proc/meminfo", "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : enclosing_cgroups(root, "memory")) {
    bytes = std::min(bytes, memory_left(group).value_or(bytes));
  }
  return bytes;
}

int64_t read_total_bytes(const fs::path& root) {
  const auto kibibytes = number_after(root / "proc/meminfo", "MemTotal:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  bytes -= bytes / 10;  // for the kernel and whatever else runs on the node
  for (const fs::path& group : enclosing_cgroups(root, "memory")) {
    bytes = std::min(bytes, memory_limit(group).value_or(bytes));
  }
  return bytes;
}

}  // namespace longhaul::cluster

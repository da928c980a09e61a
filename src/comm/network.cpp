#include "comm/network.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>
#include <vector>

#include "longhaul/base/text.hpp"

namespace longhaul::comm {
namespace {

namespace fs = std::filesystem;

std::string attribute(const std::string& element, std::string_view name) {
  const std::string opening = str(' ', name, "=\"");
  const size_t found = element.find(opening);
  if (found == std::string::npos) return "";
  const size_t begin = found + opening.size();
  return element.substr(begin, element.find('"', begin) - begin);
}

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::error_code absent;
  return {fs::directory_iterator(directory, absent), fs::directory_iterator()};
}

double leading_number(const fs::path& file) {
  double number = 0;
  std::ifstream(file) >> number;
  return number;
}

// InfiniBand, RoCE and EFA cards with a port up at that rate or more, and Slingshot's, which state none.
std::set<std::string> rdma_cards(const fs::path& sysfs, double least_gigabits) {
  constexpr double kActive = 4;  // the file reads "4: ACTIVE"
  std::set<std::string> cards;
  for (const fs::path& card : entries_of(sysfs / "class/infiniband")) {
    if (entries_of(card / "device").empty()) continue;  // emulated in software
    for (const fs::path& port : entries_of(card / "ports")) {
      if (leading_number(port / "state") == kActive && leading_number(port / "rate") >= least_gigabits) {
        cards.insert(card.filename());
      }
    }
  }
  for (const fs::path& card : entries_of(sysfs / "class/cxi")) cards.insert(card.filename());
  return cards;
}

std::string advice() {
  for (const char* name : {"NCCL_IB_DISABLE", "NCCL_NET", "NCCL_IB_HCA"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && std::string_view(value) != "0") return str("Check ", name, ", which is set to ", value);
  }
  return "Load the site's libibverbs or its NCCL plugin; NCCL_DEBUG=INFO shows what NCCL tried";
}

}  // namespace

Network find_network(std::string_view topology, const fs::path& sysfs) {
  std::set<std::string> names;
  bool sockets = true;
  double gigabits = 0, all_gigabits = 0;
  std::istringstream lines{std::string(topology)};
  for (std::string line; std::getline(lines, line);) {  // one element a line
    if (line.find("<net ") == std::string::npos) continue;
    if (attribute(line, "net") == "0") continue;  // NCCL 2.30 also lists cards that it does not send through
    const double speed = std::strtod(attribute(line, "speed").c_str(), nullptr) / 1000;
    if (names.insert(attribute(line, "name")).second) all_gigabits += speed;
    gigabits = std::max(gigabits, speed);
    // Not by its name, which an RDMA card may share with its IP interface. The ports of a card count from 1.
    sockets = sockets && attribute(line, "port") == "0" && attribute(line, "gdr") != "1";
  }
  if (names.empty()) return {.name = "a network that it does not name"};
  Network network{.name = str(sockets ? "sockets" : "RDMA", " on ", join(names)),
                  .bytes_per_second = all_gigabits * 1e9 / 8};
  if (const std::set<std::string> cards = rdma_cards(sysfs, gigabits); sockets && !cards.empty()) {
    network.fault = str("NCCL uses slow sockets between the nodes, and not ", join(cards), ". ", advice());
  }
  return network;
}

Network gather_networks(const Network& own, const cluster::Cluster& cluster, int nodes) {
  constexpr std::string_view operation = "comparing the networks";
  const std::vector<std::string> names = cluster.world().all_gather(operation, own.name);
  const std::vector<std::string> faults = cluster.world().all_gather(operation, own.fault);
  Network all{.name = names.front(), .bytes_per_second = own.bytes_per_second};
  cluster.world().broadcast(operation, std::as_writable_bytes(std::span(&all.bytes_per_second, 1)));
  const auto host_of = [&](auto found, const std::vector<std::string>& list) {
    return cluster.host(static_cast<int>(found - list.begin()));
  };
  const auto other = std::ranges::find_if(names, [&](const std::string& name) { return name != names.front(); });
  if (other != names.end()) all.name += str("; on ", host_of(other, names), ", ", *other);
  const auto fault = std::ranges::find_if_not(faults, &std::string::empty);
  if (fault != faults.end() && nodes > 1) all.fault = str("on ", host_of(fault, faults), ", ", *fault);
  return all;
}

}  // namespace longhaul::comm

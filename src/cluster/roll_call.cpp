#include "cluster/roll_call.hpp"

#include <fstream>
#include <map>

#include "longhaul/base/text.hpp"

namespace longhaul::cluster {
namespace {

namespace fs = std::filesystem;

// Opening a directory makes an NFS client forget which names it found missing there.
void refresh(const fs::path& directory) {
  std::error_code ignored;
  const fs::directory_iterator opened(directory, ignored);
}

std::string as_ranges(const std::vector<int>& numbers) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    ranges.push_back(last == first ? str(numbers[first]) : str(numbers[first], '-', numbers[last]));
  }
  return join(ranges);
}

}  // namespace

bool RollCall::open() const {
  std::error_code ignored;
  fs::create_directories(directory_.parent_path(), ignored);
  return fs::create_directory(directory_, ignored);
}

bool RollCall::is_open() const {
  refresh(directory_.parent_path());
  std::error_code ignored;
  return fs::exists(directory_, ignored);
}

void RollCall::answer(int rank) const { const std::ofstream file(directory_ / str(rank)); }

std::vector<int> RollCall::close(int ranks) const {
  refresh(directory_);
  std::error_code ignored;
  std::vector<int> absent;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!fs::exists(directory_ / str(rank), ignored)) absent.push_back(rank);
  }
  fs::remove_all(directory_, ignored);
  return absent;
}

std::string describe_ranks(const std::vector<int>& ranks, const std::vector<std::string>& hosts) {
  std::map<std::string, std::vector<int>> by_host;
  for (const int rank : ranks) by_host[hosts.at(rank)].push_back(rank);
  std::vector<std::string> parts;
  for (const int rank : ranks) {
    const std::vector<int>& neighbours = by_host[hosts[rank]];
    if (rank != neighbours.front()) continue;
    parts.push_back(str(neighbours.size() == 1 ? "rank " : "ranks ", as_ranges(neighbours), " on ", hosts[rank]));
  }
  return join(parts, "; ");
}

}  // namespace longhaul::cluster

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

fs::path RollCall::directory() const {
  std::error_code ignored;
  fs::path place = fs::absolute(wanted_, ignored).parent_path();
  while (place.has_relative_path() && !fs::exists(place, ignored)) place = place.parent_path();
  return place / wanted_.filename();
}

bool RollCall::open() const {
  std::error_code ignored;
  return fs::create_directory(directory(), ignored);
}

bool RollCall::is_open() const {
  const fs::path call = directory();
  refresh(call.parent_path());
  std::error_code ignored;
  return fs::exists(call, ignored);
}

void RollCall::answer(int rank) const { const std::ofstream file(directory() / str(rank)); }

std::vector<int> RollCall::close(int ranks) const {
  const fs::path call = directory();
  refresh(call);
  std::error_code ignored;
  std::vector<int> absent;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!fs::exists(call / str(rank), ignored)) absent.push_back(rank);
  }
  fs::remove_all(call, ignored);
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

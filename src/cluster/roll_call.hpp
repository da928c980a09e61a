#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace longhaul::cluster {

// Finds out without MPI which ranks are waiting. The first rank to lose patience opens a directory, and each rank that
// waits leaves a file in it. The directory is this launch's alone and the job ends with the call, so no answer is
// stale.
class RollCall {
 public:
  explicit RollCall(std::filesystem::path wanted) : wanted_(std::move(wanted)) {}

  bool open() const;  // true on the one rank that is first
  bool is_open() const;
  void answer(int rank) const;
  std::vector<int> close(int ranks) const;  // returns those that did not answer

 private:
  // In the nearest directory that exists: a run's may not be there yet, or may have been moved.
  std::filesystem::path directory() const;

  std::filesystem::path wanted_;
};

// "rank 1 on a; ranks 4-7, 9 on b". `hosts` has the host of every rank.
std::string describe_ranks(const std::vector<int>& ranks, const std::vector<std::string>& hosts);

}  // namespace longhaul::cluster

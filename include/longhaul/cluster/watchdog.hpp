#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "longhaul/cluster/cluster.hpp"

namespace longhaul::cluster {

// Marks, for its lifetime, that the main thread waits for other ranks. Cheap enough for every collective.
class Waiting {
 public:
  explicit Waiting(std::string_view operation);
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();
};

// The length of all finished waits.
double seconds_waited();

// Ends the job when one Waiting outlasts the timeout, naming the operation and the ranks that never arrived.
class Watchdog {
 public:
  // `meeting_place` is a directory that all ranks see.
  Watchdog(const Cluster& cluster, double timeout_s, const std::filesystem::path& meeting_place);
  ~Watchdog();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace longhaul::cluster

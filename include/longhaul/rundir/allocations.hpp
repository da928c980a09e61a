#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

// allocations.json: the launches that made up a run. Times are seconds since 1970. What is not known is 0 or empty.
namespace longhaul::rundir {

double wall_time();

struct Layout {
  int ranks = 0, nodes = 0;
  std::string mesh, device;
  std::string recomputation, reason;  // why this layout was taken
  int64_t micro_batch_size = 0;
  int64_t estimated_bytes = 0;  // of the fullest rank
  double estimated_step_seconds = 0;
};

// What a run trains, and on what.
struct Subject {
  std::optional<int64_t> last_step;
  std::string model, data_summary;
  std::optional<std::set<std::string>> given_keys;  // that the user set
};

struct Allocation {
  std::string job_id, host, lock_token;
  Layout layout;
  double start_time = 0, end_time = 0;
  int64_t start_step = 0, end_step = 0;
  std::string state = "running";  // or stopped, finished, failed, killed
  std::string reason;
  int64_t saved_step = 0;  // of a checkpoint that it published: the last, unless it was killed

  double seconds() const;
};

struct Allocations {
  Subject subject;  // as the latest launch that trained saw it
  std::vector<Allocation> list;
};

// The last one's end, if it left none, comes from status.json and the log. It was killed unless it has `live_token`.
// Refuses a newer format.
Allocations read_allocations(const std::filesystem::path& folder, const std::string& live_token = "");

void write_allocations(const std::filesystem::path& folder, const Allocations& allocations);

}  // namespace longhaul::rundir

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/cluster/communicator.hpp"

namespace longhaul::checkpoint {

// One box that this rank writes. Across the ranks, the boxes of a slot cover each tensor exactly once.
struct Region {
  std::string name;
  Slot slot{};
  Box box;
  // Gives the box's values, contiguous and in host memory. Called once, by the writing thread, which drops the result
  // before it asks for the next.
  std::function<std::shared_ptr<const float>()> values;
};

struct SaveOutcome {
  int64_t step = 0;
  double seconds = 0;  // the slowest rank's writing, then publishing; not the time between calls
  std::string error;   // empty if the checkpoint was published; else it names the rank, the host and the cause
};

// Writes, publishes and prunes the checkpoints of one directory. Every call is collective, and gives the same answer
// on all ranks. A failed save is an outcome, not an exception, and leaves the older checkpoints as they were.
class Saver {
 public:
  // Called on rank 0, by another thread, as soon as the checkpoint has its name.
  using OnPublished = std::function<void(double seconds)>;

  // The directory must exist.
  Saver(const cluster::Communicator& world, const std::filesystem::path& run_directory, int64_t total_limit);
  ~Saver();  // waits for the writing thread, without communicating

  // Reads now, and not at the first save, the small files that each checkpoint holds. Fails by cluster::Agreed.
  void take_model_files(const std::filesystem::path& source);

  // For when the directory has another name. No save may be pending.
  void move_to(const std::filesystem::path& run_directory);

  // Starts writing on another thread; the checkpoint then appears without a further call. No save may be pending. Log
  // the step first: the log is synced with the save.
  void begin(const Manifest& manifest, std::vector<Region> regions, OnPublished on_published = nullptr);
  bool pending() const;

  // Moves the pending save on without waiting, and in the end reports it. Communicates only while one is pending.
  std::optional<SaveOutcome> poll();

  // Waits for the pending save, if any, and publishes it.
  std::optional<SaveOutcome> finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace longhaul::checkpoint

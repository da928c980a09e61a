#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

// A run seen from outside. `directory` is an output_dir, or one of the folders that add_version makes in it.
namespace longhaul::store {

struct RunStatus {
  std::string state = "none";  // or running, stopped, finished, failed; a killed run has failed
  int64_t global_step = 0;
  int64_t checkpoint_step = 0;  // of the newest one that looks resumable, without reading its values
  std::string reason;
};

RunStatus read_run_status(const std::filesystem::path& directory);
std::string to_json(const RunStatus& status);

// Asks the live launch to save and stop, and describes it; nothing if there is none.
std::optional<std::string> request_stop(const std::filesystem::path& directory);

}  // namespace longhaul::store

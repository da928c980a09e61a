#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/config/run_config.hpp"
#include "longhaul/rundir/run_status.hpp"

// What earlier launches left in an output_dir.
namespace longhaul::rundir {

// What launch.json keeps of the latest launch that trained in a folder.
struct Launch {
  std::string resume_from_checkpoint;
  std::map<std::string, std::string> keys;  // with `length`, enough to recognize the same command again
  std::string length;
  int64_t start_step = 0;
  std::optional<int64_t> continues;  // the version of the folder that it carried on; none for a new run
  std::string model_directory;       // absolute; empty where it was not found or not recorded
};

// output_dir itself, or a folder that add_version made in it.
struct Folder {
  static constexpr int64_t unversioned = -1;

  std::filesystem::path path;
  int64_t version = unversioned;
  std::optional<Launch> launch;
};

// The files that have the name of one of longhaul's records, but that another program or the user wrote.
std::vector<std::filesystem::path> foreign_records(const std::filesystem::path& folder);

// Newest first, so output_dir itself is last.
std::vector<Folder> list_folders(const std::filesystem::path& output_dir);

// The newest in which a launch trained, else output_dir itself.
const Folder& latest_folder(const std::vector<Folder>& folders);

// The run that leads up to a folder: its folders and its checkpoints, newest first. Left out are other runs, and the
// steps that a later launch went back on.
struct Lineage {
  std::vector<std::filesystem::path> folders, checkpoints;
};
Lineage trace_lineage(const std::vector<Folder>& folders, int64_t from_version);

// Where the tokenizer files are that a folder's final/ was given; empty if nowhere. `checkpoints` are its lineage's.
std::filesystem::path source_of_final(const Folder& folder, const std::vector<std::filesystem::path>& checkpoints);

Launch describe_launch(const RunConfig& config);

// Whether `config` has the model, the data and the defining keys of `earlier`.
bool trains_alike(const std::optional<Launch>& earlier, const RunConfig& config);

// Whether `config` is the command of `earlier` again. A finished run that is given another length is not.
bool repeats(const std::optional<Launch>& earlier, const RunConfig& config, bool is_finished);

// The run that a launch with `config` would continue, for a command that does not hold the run directory.
struct Continued {
  Folder folder;                                   // the latest
  std::vector<std::filesystem::path> checkpoints;  // newest first
  RunStatus status;
};
std::optional<Continued> find_continued(const RunConfig& config);

std::optional<Launch> read_launch(const std::filesystem::path& folder);
void write_launch(const std::filesystem::path& folder, const Launch& launch);

// status.json. `durable` waits for the disk.
RunStatus read_status(const std::filesystem::path& folder);
void write_status(const std::filesystem::path& folder, const RunStatus& status, bool durable);

// resume_from_checkpoint, if it is a path.
std::optional<std::filesystem::path> named_checkpoint(const RunConfig& config);

// "was 1, now 2" for each key that both have.
std::map<std::string, std::string> changed_keys(const std::map<std::string, std::string>& before,
                                                const std::map<std::string, std::string>& now);

}  // namespace longhaul::rundir

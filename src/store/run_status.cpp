#include "longhaul/store/run_status.hpp"

#include <algorithm>

#include "longhaul/io/files.hpp"

#include "store/folders.hpp"
#include "store/history.hpp"
#include "store/run_lock.hpp"

namespace longhaul::store {
namespace {

namespace fs = std::filesystem;

// The output_dir that `directory` is or lies in, and the folder of it that is meant.
struct Place {
  fs::path output_dir;
  std::vector<Folder> folders;
  Folder folder;
};

Place locate(const fs::path& directory) {
  if (fs::is_directory(directory) && folder_version(fs::canonical(directory)) && !is_claimed(directory)) {
    const fs::path resolved = fs::canonical(directory);
    const std::vector<Folder> folders = list_folders(resolved.parent_path());
    const auto meant = std::ranges::find(folders, resolved, &Folder::path);
    if (meant != folders.end() && meant->launch) return {resolved.parent_path(), folders, *meant};
  }
  const std::vector<Folder> folders = list_folders(directory);
  return {directory, folders, latest_folder(folders)};
}

}  // namespace

RunStatus read_run_status(const fs::path& directory) {
  // Asked first, so that a run which ends in order meanwhile is not taken for killed.
  const bool is_held = live_holder(locate(directory).output_dir).has_value();
  const Place place = locate(directory);
  const bool is_live = is_held && place.folder.version == latest_folder(place.folders).version;

  RunStatus status = read_status(place.folder.path);
  if (is_live && status.state != "running") {
    status = {.state = "running", .global_step = status.global_step};
  } else if (!is_live && status.state == "running") {
    status.state = "failed";
    status.reason = "the job was killed, or ended without a word";
  }
  for (const fs::path& checkpoint : trace_lineage(place.folders, place.folder.version).checkpoints) {
    if (condition_of(checkpoint) != Condition::resumable) continue;
    status.checkpoint_step = *checkpoint_step(checkpoint);
    break;
  }
  status.global_step = std::max(status.global_step, status.checkpoint_step);
  return status;
}

std::optional<std::string> request_stop(const fs::path& directory) {
  const std::optional<Holder> holder = live_holder(locate(directory).output_dir);
  if (!holder) return std::nullopt;
  io::write_file(holder->stop_file, "");
  return holder->description;
}

}  // namespace longhaul::store

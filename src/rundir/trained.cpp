#include "longhaul/rundir/trained.hpp"

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/rundir/begun.hpp"
#include "longhaul/rundir/begun_model.hpp"
#include "longhaul/rundir/run_status.hpp"

#include "base/paths.hpp"
#include "checkpoint/folders.hpp"
#include "checkpoint/manifest.hpp"
#include "rundir/file_names.hpp"
#include "rundir/history.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

// Empty if none is whole.
fs::path newest_of(const std::vector<fs::path>& checkpoints) {
  for (const fs::path& directory : checkpoints) {
    const checkpoint::Condition condition = checkpoint::condition_of(directory);
    if (condition == checkpoint::Condition::resumable || condition == checkpoint::Condition::weights_only)
      return directory;
  }
  return {};
}

fs::path weights_of_run(const fs::path& directory) {
  const std::vector<Folder> folders = list_folders(directory);
  const Folder& latest = latest_folder(folders);
  fs::path found = latest.path / final_name;
  if (read_status(latest.path).state != "finished" || !is_model_directory(found)) {
    found = newest_of(trace_lineage(folders, latest.version).checkpoints);
  }
  if (found.empty()) refuse("the run in ", directory.string(), " has no checkpoint and no final/ yet");
  log::info("taking ", found.string());
  return found;
}

}  // namespace

bool is_model_directory(const fs::path& directory) {
  return fs::exists(examine_path(directory / "config.json")) ||
         fs::exists(examine_path(directory / checkpoint::kAdapterConfigName));
}

Trained find_trained(const fs::path& directory, bool prefers_run) {
  const bool is_run = (prefers_run || !is_model_directory(directory)) && holds_a_run(directory);
  Trained trained{.path = is_run ? weights_of_run(directory) : directory};
  const fs::path resolved = fs::canonical(trained.path), folder = resolved.parent_path();
  trained.is_checkpoint = !is_model_directory(resolved);
  if (trained.is_checkpoint && !fs::exists(resolved / "manifest.json")) {
    refuse(directory.string(),
           " has no manifest.json and no config.json; give a run's output_dir, or a checkpoint-N or final/ in it");
  }
  const bool is_final = resolved.filename() == final_name || resolved.filename() == checkpoint::merged_name;
  const bool is_in_run =
      (trained.is_checkpoint || is_final) && fs::exists(folder / args_name) && foreign_records(folder).empty();
  if (is_in_run) trained.args_file = folder / args_name;
  const fs::path witness =
      trained.is_checkpoint ? trained.path : (is_in_run ? newest_of(checkpoint::list_checkpoints(folder)) : "");
  if (!witness.empty()) trained.manifest = checkpoint::Checkpoint(witness).manifest();
  if (trained.manifest || is_in_run) {
    trained.revision = trained.manifest ? revision_in(*trained.manifest) : pinned_revision(folder);
  }
  return trained;
}

}  // namespace longhaul::rundir

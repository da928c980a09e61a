#include "longhaul/rundir/begun_model.hpp"

#include <algorithm>
#include <optional>
#include <system_error>
#include <vector>

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/config/definition.hpp"

#include "base/paths.hpp"
#include "checkpoint/manifest.hpp"
#include "rundir/history.hpp"
#include "rundir/side_record.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr const char* pin_name = "revision.json";

// Nothing if the manifest or a small file of the model is damaged.
std::optional<checkpoint::Manifest> manifest_with_sound_model_files(const fs::path& checkpoint) try {
  const checkpoint::Contents contents = checkpoint::parse_manifest(checkpoint, checkpoint::read_manifest(checkpoint));
  for (const checkpoint::StoredFile& file : contents.files) {
    if (*fs::path(file.name).begin() != checkpoint::model_folder) continue;
    checkpoint::check_size(checkpoint, file);
    if (checkpoint::describe_file(checkpoint, file.name).digest != file.digest) return std::nullopt;
  }
  return contents.manifest;
} catch (const checkpoint::Damaged&) {
  return std::nullopt;
}

std::string defining_value(const checkpoint::Manifest& manifest, const char* key) {
  const auto found = manifest.defining_keys.find(key);
  return found == manifest.defining_keys.end() ? "" : found->second;
}

}  // namespace

BegunModel begun_model(const RunConfig& config) try {
  const bool keeps_model = !may_change(config, "model"), keeps_teacher = !may_change(config, "teacher_model");
  if (config.output_dir.empty() || (!keeps_model && config.teacher_model.empty())) return {};
  const std::vector<Folder> folders = list_folders(config.output_dir);
  const Folder& latest = latest_folder(folders);
  const bool continues = config.resume_from_checkpoint == "auto" ||
                         repeats(latest.launch, config, read_status(latest.path).state == "finished");
  std::vector<fs::path> checkpoints;
  if (continues) checkpoints = trace_lineage(folders, folders[0].version).checkpoints;
  if (const std::optional<fs::path> named = named_checkpoint(config)) checkpoints.push_back(*named);

  // Another name that leads nowhere is a mistake, not a purge.
  const bool is_renamed =
      continues && latest.launch && changed_keys(latest.launch->keys, {{"model", config.model}}).contains("model");
  for (const fs::path& checkpoint : checkpoints) {
    const std::optional<checkpoint::Manifest> manifest = manifest_with_sound_model_files(checkpoint);
    if (!manifest) continue;
    const std::string teacher = keeps_teacher ? defining_value(*manifest, kTeacherRevisionKey) : "";
    if (!keeps_model) return {.teacher_revision = teacher};
    const bool stands_alone = !is_renamed && (!checkpoint::has_untrained(*manifest) ||
                                              checkpoint::open_kept_untrained(*manifest, checkpoint.parent_path()));
    return {.revision = revision_in(*manifest),
            .copy = stands_alone ? manifest->source.directory : fs::path(),
            .teacher_revision = teacher};
  }
  if (!continues || !keeps_model) return {};
  return {.revision = pinned_revision(latest.path), .copy = {}};
} catch (const std::system_error& error) {
  if (!is_users_fault(error.code().value())) throw;
  return {};  // opening the run directory says what is wrong
}

std::string revision_in(const checkpoint::Manifest& manifest) { return defining_value(manifest, kRevisionKey); }

std::string pinned_revision(const fs::path& folder) {
  return known<std::string>(read_side_record(folder / pin_name), "revision");
}

void pin_revision(const fs::path& folder, const std::string& revision) try {
  if (revision.empty()) return remove_side_record(folder / pin_name);
  write_side_record(folder / pin_name, {{"revision", revision}});
} catch (const std::system_error& error) {
  log::warn(error.what(), "; going on without it");
}

bool has_files_of(const fs::path& directory, const fs::path& copy) {
  std::error_code ignored;  // a copy that is not there has no files
  const std::vector<fs::path> entries(fs::recursive_directory_iterator(copy, ignored), {});
  return std::ranges::all_of(entries, [&](const fs::path& entry) {
    return fs::exists(examine_path(directory / entry.lexically_relative(copy)));
  });
}

}  // namespace longhaul::rundir

#include "longhaul/rundir/begun.hpp"

#include <stdexcept>

#include "longhaul/checkpoint/checkpoint.hpp"

#include "base/json.hpp"
#include "rundir/file_names.hpp"
#include "rundir/history.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

// A finished run may have lost its checkpoints, and must still be found to be finished.
std::optional<Definition> definition_in_args(const fs::path& output_dir) {
  const Json args = read_json_if_present(latest_folder(list_folders(output_dir)).path / args_name);
  Definition definition;
  for (const auto& [key, value] : args.items()) definition[key] = value.dump();
  return definition.empty() ? std::nullopt : std::optional(definition);
}

}  // namespace

std::optional<Definition> begun_definition(const RunConfig& config, const std::vector<fs::path>& checkpoints,
                                           bool is_finished) {
  std::vector<fs::path> candidates = checkpoints;
  if (const std::optional<fs::path> named = named_checkpoint(config)) candidates.push_back(*named);
  for (const fs::path& directory : candidates) {
    try {
      return checkpoint::Checkpoint(directory).manifest().defining_keys;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): find_checkpoint() says what is wrong with it
    }
  }
  return is_finished ? definition_in_args(config.output_dir) : std::nullopt;
}

RunConfig as_continued(const RunConfig& config) {
  const Continued run = find_continued(config).value_or(Continued());
  const std::optional<Definition> begun = begun_definition(config, run.checkpoints, run.status.state == "finished");
  return begun ? keep_begun_values(config, *begun) : config;
}

bool holds_a_run(const fs::path& output_dir) {
  const std::vector<Folder> folders = list_folders(output_dir);
  return latest_folder(folders).launch.has_value();
}

bool was_launched_with(const fs::path& output_dir, const std::string& key, const std::string& value) try {
  const std::vector<Folder> folders = list_folders(output_dir);
  const std::optional<Launch>& launch = latest_folder(folders).launch;
  return launch && launch->keys.contains(key) && launch->keys.at(key) == value;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace longhaul::rundir

#include "rundir/history.hpp"

#include <algorithm>
#include <functional>
#include <limits>

#include "longhaul/base/error.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/hub_cache.hpp"

#include "checkpoint/folders.hpp"
#include "checkpoint/manifest.hpp"
#include "rundir/file_names.hpp"
#include "rundir/records.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view launch_name = "launch.json";

std::string as_stored(const std::string& text) { return Json::parse(one_line(text)); }

}  // namespace

std::optional<Launch> read_launch(const fs::path& folder) {
  const fs::path file = folder / launch_name;
  if (!fs::exists(file)) return std::nullopt;
  try {
    const Json record = Json::parse(io::read_file(file));
    if (!record.contains("format_version")) return std::nullopt;  // another program's
    check_format(file, record);
    Launch launch{record.at("resume_from_checkpoint"), record.at("keys"), record.at("length"), record.at("start_step")};
    if (!record.at("continues").is_null()) launch.continues = record["continues"].get<int64_t>();
    launch.model_directory = record.value("model_directory", "");
    return launch;
  } catch (const Json::exception& error) {
    refuse(file.string(), " is damaged (", error.what(),
           "); move it away and launch with resume_from_checkpoint: auto");
  }
}

std::vector<fs::path> foreign_records(const fs::path& folder) {
  constexpr int64_t beginning_bytes = 1 << 16;
  std::vector<fs::path> foreign;
  for (const std::string_view name : {args_name, log_name, status_name, allocations_name, launch_name}) {
    if (!fs::is_regular_file(folder / name)) continue;
    const io::File file(folder / name, io::File::Mode::read);
    std::string beginning(std::min(beginning_bytes, file.size()), '\0');
    file.read(0, beginning.data(), std::ssize(beginning));
    const bool holds_nothing = beginning.find_first_not_of('\0') == std::string::npos;  // as a crash may leave it
    if (!holds_nothing && !bears_format_version(beginning)) foreign.push_back(file.path());
  }
  return foreign;
}

std::vector<Folder> list_folders(const fs::path& output_dir) {
  std::vector<Folder> folders{{output_dir, Folder::unversioned, read_launch(output_dir)}};
  for (const fs::path& entry : checkpoint::entries_of(output_dir)) {
    const std::optional<int64_t> version = checkpoint::folder_version(entry);
    if (version && fs::is_directory(entry)) folders.push_back({entry, *version, read_launch(entry)});
  }
  std::ranges::sort(folders, std::greater(), &Folder::version);
  return folders;
}

const Folder& latest_folder(const std::vector<Folder>& folders) {
  return *std::find_if(folders.begin(), folders.end() - 1, [](const Folder& folder) { return folder.launch; });
}

Lineage trace_lineage(const std::vector<Folder>& folders, int64_t from_version) {
  Lineage lineage;
  int64_t highest_version = from_version, highest_step = std::numeric_limits<int64_t>::max();
  for (const Folder& folder : folders) {
    if (folder.version > highest_version) continue;
    lineage.folders.push_back(folder.path);
    for (const fs::path& checkpoint : checkpoint::list_checkpoints(folder.path)) {
      if (checkpoint::checkpoint_step(checkpoint) <= highest_step) lineage.checkpoints.push_back(checkpoint);
    }
    if (!folder.launch) continue;
    if (!folder.launch->continues) break;
    highest_version = *folder.launch->continues;
    highest_step = std::min(highest_step, folder.launch->start_step);
  }
  std::ranges::stable_sort(lineage.checkpoints, std::greater(), checkpoint::checkpoint_step);
  return lineage;
}

fs::path source_of_final(const Folder& folder, const std::vector<fs::path>& checkpoints) {
  if (!checkpoints.empty()) return checkpoints[0] / checkpoint::model_folder;
  if (!folder.launch || !folder.launch->keys.contains("model")) return {};
  if (!folder.launch->model_directory.empty()) return folder.launch->model_directory;
  return io::look_for_model(folder.launch->keys.at("model")).value_or("");
}

Launch describe_launch(const RunConfig& config) {
  Launch launch{as_stored(config.resume_from_checkpoint), defining_keys(config),
                str("max_steps ", config.max_steps.value_or(-1), ", num_train_epochs ", config.num_train_epochs,
                    ", max_epochs ", config.max_epochs.value_or(-1))};
  launch.keys["model"] = config.model;
  launch.keys["dataset"] = join(config.dataset);
  for (auto& [key, value] : launch.keys) value = as_stored(value);
  return launch;
}

bool trains_alike(const std::optional<Launch>& earlier, const RunConfig& config) {
  if (!earlier) return false;
  // An older release, known by the keys that it lacks, gave the same command other defaults.
  const Definition keys = with_implied_keys(earlier->keys);
  RunConfig same = keys == earlier->keys ? config : keep_begun_values(config, keys);
  if (!earlier->keys.contains("router_aux_loss_coef")) same.router_aux_loss_coef = 0;  // its models had no experts
  const Launch now = describe_launch(same);
  return changed_keys(keys, now.keys).empty();
}

bool repeats(const std::optional<Launch>& earlier, const RunConfig& config, bool is_finished) {
  const Launch now = describe_launch(config);
  return trains_alike(earlier, config) && earlier->resume_from_checkpoint == now.resume_from_checkpoint &&
         (!is_finished || earlier->length == now.length);
}

std::optional<Continued> find_continued(const RunConfig& config) {
  if (std::error_code ignored; !fs::is_directory(config.output_dir, ignored)) return std::nullopt;
  const std::vector<Folder> folders = list_folders(config.output_dir);
  const Folder& latest = latest_folder(folders);
  const RunStatus status = read_status(latest.path);
  if (config.resume_from_checkpoint != "auto" && !repeats(latest.launch, config, status.state == "finished")) {
    return std::nullopt;
  }
  return Continued{
      .folder = latest, .checkpoints = trace_lineage(folders, folders[0].version).checkpoints, .status = status};
}

void write_launch(const fs::path& folder, const Launch& launch) {
  const Json record{{"format_version", record_format},
                    {"resume_from_checkpoint", launch.resume_from_checkpoint},
                    {"start_step", launch.start_step},
                    {"continues", launch.continues ? Json(*launch.continues) : Json()},
                    {"length", launch.length},
                    {"keys", launch.keys},
                    {"model_directory", as_stored(launch.model_directory)}};
  io::write_file_atomically(folder / launch_name, record.dump(2) + '\n');
}

RunStatus read_status(const fs::path& folder) {
  const fs::path file = folder / status_name;
  if (!fs::exists(file)) return {};
  try {
    const Json record = Json::parse(io::read_file(file));
    check_format(file, record);
    return {record.at("state"), record.at("global_step"), record.at("reason"), record.at("time")};
  } catch (const Json::exception&) {
    return {.state = "failed", .reason = str(status_name, " is damaged")};  // by a crash of the machine
  }
}

void write_status(const fs::path& folder, const RunStatus& status, bool durable) {
  const Json record{{"format_version", record_format},
                    {"state", status.state},
                    {"global_step", status.global_step},
                    {"reason", status.reason},
                    {"time", wall_time()}};
  (durable ? io::write_file_atomically : io::replace_file)(folder / status_name, one_line(record) + '\n');
}

std::optional<fs::path> named_checkpoint(const RunConfig& config) {
  const std::string& request = config.resume_from_checkpoint;
  return request == "auto" || request == "never" ? std::nullopt : std::optional<fs::path>(request);
}

std::map<std::string, std::string> changed_keys(const std::map<std::string, std::string>& before,
                                                const std::map<std::string, std::string>& now) {
  const auto brief = [](const std::string& value) { return value.size() > 200 ? value.substr(0, 200) + "..." : value; };
  std::map<std::string, std::string> changes;
  for (const auto& [key, value] : now) {
    const auto earlier = before.find(key);
    if (earlier != before.end() && earlier->second != value) {
      changes[key] = str("was ", brief(earlier->second), ", now ", brief(value));
    }
  }
  return changes;
}

}  // namespace longhaul::rundir

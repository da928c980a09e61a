#include "app/missing_mount.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <vector>

#include "longhaul/base/text.hpp"
#include "longhaul/cluster/watchdog.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/rundir/begun.hpp"

#include "base/paths.hpp"

namespace longhaul::app {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOperation = "looking for a missing mount";

struct Input {
  std::string name;  // as a message has it
  std::function<bool()> is_here;
  bool is_for_all_ranks = true;  // else only rank 0 needs it
  bool was_found = false;        // by an earlier launch of this run
};

std::function<bool()> presence_of(const fs::path& path) {
  return [path] { return fs::exists(examine_path(path)); };
}

// Without a count of records, or the part of a pattern that varies.
std::string fixed_part(const std::string& entry) {
  const size_t wildcard = entry.find_first_of("*?[");
  if (wildcard == std::string::npos) return entry.substr(0, entry.rfind('#'));
  return fs::path(entry.substr(0, wildcard)).parent_path();
}

// A file is renamed or deleted far more often than the folder around it.
bool has_lost_its_folder(const fs::path& path) {
  return path.is_absolute() &&
         !fs::exists(examine_path((path.has_filename() ? path : path.parent_path()).parent_path()));
}

std::optional<std::string> blame_node(const Input& input, const std::string& refusal, const cluster::Cluster& cluster) {
  if (input.name.empty() || refusal.find(input.name) == std::string::npos) return std::nullopt;
  std::string mine = "lacks";
  try {
    if (input.is_here()) mine = "has";
    if (mine == "lacks" && input.was_found && has_lost_its_folder(input.name)) mine = "lost";
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): what cannot be examined is lacking
  }
  const std::vector<std::string> views = cluster.world().all_gather(kOperation, mine);
  const auto without = std::ranges::find_if(views, [](const std::string& view) { return view != "has"; });
  const auto with = std::ranges::find(views, "has");
  if (without == views.end() || (!input.is_for_all_ranks && without != views.begin())) return std::nullopt;
  if (with == views.end() && views[0] != "lost") return std::nullopt;
  const auto who = [&](auto view) {
    const auto rank = static_cast<int>(view - views.begin());
    return str("rank ", rank, " on ", cluster.host(rank));
  };
  return str(who(without), " does not see ", input.name, ", though ",
             with != views.end() ? who(with) + " does" : "an earlier launch did",
             ". Is its file system mounted there? (", refusal, ")");
}

std::optional<std::string> blame_node(const std::vector<Input>& inputs, const std::string& refusal,
                                      const cluster::Cluster& cluster) {
  for (const Input& input : inputs) {
    if (std::optional<std::string> message = blame_node(input, refusal, cluster)) return message;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> missing_mount(const CommandLine& line, const std::string& refusal,
                                         const cluster::Cluster& cluster) {
  if (line.positional.empty()) return std::nullopt;
  return blame_node(Input{.name = line.positional[0], .is_here = presence_of(line.positional[0])}, refusal, cluster);
}

std::optional<std::string> missing_mount(const RunConfig& config, const std::string& refusal,
                                         const cluster::Cluster& cluster) {
  const cluster::Watchdog watchdog(cluster, config.collective_timeout_s, config.output_dir);
  const auto is_unchanged = [&](const char* key, const std::string& value) {
    return cluster.world().is_root() && rundir::was_launched_with(config.output_dir, key, value);
  };
  std::vector<Input> inputs{
      {.name = config.model,
       .is_here = [&] { return io::look_for_model(config.model).has_value(); },
       .was_found = is_unchanged("model", config.model)},
      // Not the directory itself, which rank 0 may just have made.
      {.name = config.output_dir, .is_here = [&] { return rundir::holds_a_run(config.output_dir); }}};
  for (const std::string& model : {config.ref_model, config.teacher_model}) {
    inputs.push_back({.name = model, .is_here = [model] { return io::look_for_model(model).has_value(); }});
  }
  for (const std::string& adapter : config.adapters)
    inputs.push_back({.name = adapter, .is_here = presence_of(adapter)});
  const auto add_data = [&](const std::vector<std::string>& entries, bool was_found) {
    for (const std::string& entry : entries) {
      const std::string path = fixed_part(entry);
      inputs.push_back(
          {.name = path, .is_here = presence_of(path), .is_for_all_ranks = config.streaming, .was_found = was_found});
    }
  };
  add_data(config.dataset, is_unchanged("dataset", join(config.dataset)));
  add_data(config.val_dataset, false);
  return blame_node(inputs, refusal, cluster);
}

}  // namespace longhaul::app

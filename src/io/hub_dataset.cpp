#include "longhaul/io/hub_dataset.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"
#include "base/paths.hpp"
#include "io/hub_repository.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

// Beside refs/ and snapshots/: the commit that was fetched, and the names of all its files.
constexpr const char* kListingName = "longhaul.json";
constexpr int64_t kListingFormat = 1;

std::optional<DatasetFolder> fetched_snapshot(const fs::path& repository) {
  const fs::path file = repository / kListingName;
  const Json listing = read_json_if_present(file);
  if (listing.empty()) return std::nullopt;
  try {
    refuse_newer_format(file.string(), listing.at("format_version"), kListingFormat);
    const std::string commit = listing.at("commit");
    const fs::path snapshot = repository / "snapshots" / commit;
    if (!is_hex(commit, 40) || !is_folder(snapshot)) return std::nullopt;
    return DatasetFolder{.directory = snapshot, .files = listing.at("files"), .is_listed = true};
  } catch (const Json::exception& error) {
    refuse(file.string(), " is damaged; delete it, and fetch the dataset again: ", error.what());
  }
}

// Newer releases of huggingface_hub keep a listing of their own.
DatasetFolder snapshot_of_others(const fs::path& repository, const std::string& commit) {
  const fs::path snapshot = repository / "snapshots" / commit;
  const Json tree = read_json_if_present(repository / "trees" / (commit + ".json"));
  if (tree.value("format_version", Json()) != 1 || !tree.contains("files")) return read_dataset_folder(snapshot);
  DatasetFolder folder{.directory = snapshot, .is_listed = true};
  for (const auto& [name, file] : tree["files"].items()) folder.files.push_back(name);
  return folder;
}

bool has_card(const DatasetFolder& folder) {
  return std::ranges::all_of(folder.files, [&](const std::string& name) {
    return (name != kDatasetCard && name != kDatasetYaml) || fs::exists(folder.directory / name);
  });
}

bool has_chosen(const DatasetFolder& folder, const ChooseFiles& choose) {
  return has_card(folder) && std::ranges::all_of(choose(folder), [&](const std::string& name) {
           return fs::exists(folder.directory / name);
         });
}

fs::path download_dataset(const std::string& id, const std::string& commit, const ChooseFiles& choose) {
  HubRepository hub(HubKind::dataset, id, commit);
  hub.list_all();
  DatasetFolder folder{.directory = hub.snapshot(), .is_listed = true};
  for (const auto& [name, file] : hub.files()) {
    folder.files.push_back(name);
    if (name == kDatasetCard || name == kDatasetYaml) hub.download(name);
  }
  // Before the data: with the listing, a reader knows what is yet missing.
  fs::create_directories(folder.directory);
  const Json listing{{"format_version", kListingFormat}, {"commit", hub.commit()}, {"files", folder.files}};
  write_file_atomically(hub_repository(id, HubKind::dataset) / kListingName, listing.dump());
  if (commit.empty()) hub.publish_as_main();

  std::vector<std::string> missing = choose(folder);
  std::erase_if(missing, [&](const std::string& name) { return fs::exists(folder.directory / name); });
  double bytes = 0;
  for (const std::string& name : missing) bytes += static_cast<double>(hub.files().at(name).size);
  log::info(id, ": ", counted(std::ssize(missing), "file"), " to download, ", format_bytes(bytes));
  for (const std::string& name : missing) hub.download(name);
  return folder.directory;
}

}  // namespace

DatasetFolder read_dataset_folder(const fs::path& directory) {
  DatasetFolder folder{.directory = directory};
  // Links are followed, but to no directory twice. Its real name wins, or else the first link's by the alphabet.
  std::set<fs::path> seen;
  std::set<std::pair<bool, fs::path>> waiting{{false, directory}};  // by whether a link leads there
  while (!waiting.empty()) {
    const auto [is_linked, inner] = waiting.extract(waiting.begin()).value();
    std::error_code error;
    if (!seen.insert(fs::canonical(inner, error)).second) continue;
    for (fs::directory_iterator entry(inner, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const fs::path& path = entry->path();
      if (!is_folder(path)) {
        folder.files.push_back(path.lexically_relative(directory));
      } else if (!path.filename().string().starts_with('.')) {
        waiting.emplace(is_linked || entry->is_symlink(), path);
      }
    }
    if (error) refuse_file(error.value(), "cannot list ", inner.string(), ": ", error.message());
  }
  return folder;
}

std::optional<DatasetFolder> look_for_dataset(const std::string& id) {
  const fs::path repository = hub_repository(id, HubKind::dataset);
  const std::string main = main_commit(repository);
  if (main.empty()) return std::nullopt;
  if (std::optional<DatasetFolder> fetched = fetched_snapshot(repository)) return fetched;
  if (!is_hex(main, 40) || !is_folder(repository / "snapshots" / main)) return std::nullopt;
  return snapshot_of_others(repository, main);
}

fs::path fetch_dataset(const std::string& id, const ChooseFiles& choose) {
  const std::optional<DatasetFolder> cached = look_for_dataset(id);
  if (cached && cached->is_listed && has_chosen(*cached, choose)) return cached->directory;
  return download_dataset(id, cached ? cached->directory.filename().string() : "", choose);
}

}  // namespace longhaul::io

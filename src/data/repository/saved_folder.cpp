#include "data/repository/saved_folder.hpp"

#include "longhaul/base/error.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"

namespace longhaul::data::repository {
namespace {

namespace fs = std::filesystem;

constexpr const char *kState = "state.json", *kSplits = "dataset_dict.json";

// The folder may hold other Arrow files, which `map` has left there.
std::vector<std::string> saved_files(const fs::path& directory, const fs::path& folder) {
  const fs::path file = directory / folder / kState;
  const Json state = read_json_object(file);
  if (!state.value("_indices_data_files", Json()).empty()) {
    refuse(file.string(), " selects rows by an index; load it with load_from_disk and save it again");
  }
  std::vector<std::string> files;
  for (const Json& entry : state.at("_data_files")) files.push_back(folder / entry.at("filename").get<std::string>());
  return files;
}

}  // namespace

bool is_saved_folder(const fs::path& directory) {
  const auto has = [&](const char* name) { return fs::exists(examine_path(directory / name)); };
  return has(kSplits) || (has(kState) && has("dataset_info.json"));
}

SplitLists saved_splits(const fs::path& directory) try {
  if (!is_present(directory / kSplits)) return {{"train", saved_files(directory, "")}};
  SplitLists splits;
  const Json all = read_json_object(directory / kSplits);
  for (const std::string& split : all.at("splits").get<std::vector<std::string>>()) {
    splits[split] = saved_files(directory, split);
  }
  return splits;
} catch (const Json::exception& error) {
  refuse(directory.string(), " is not as save_to_disk writes it: ", error.what());
}

}  // namespace longhaul::data::repository

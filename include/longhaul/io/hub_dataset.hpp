#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace longhaul::io {

// What describes a dataset's subsets and splits. The second overrides the first.
constexpr const char *kDatasetCard = "README.md", *kDatasetYaml = ".huggingface.yaml";

// A dataset's repository on this machine.
struct DatasetFolder {
  std::filesystem::path directory;
  std::vector<std::string> files;  // relative to it
  bool is_listed = false;  // they are all that the hub has, downloaded or not; else they are those that are here
};

DatasetFolder read_dataset_folder(const std::filesystem::path& directory);

// The snapshot in the Hugging Face cache: the one that fetch_dataset filled, wherever another program has moved the
// main branch since, or else that of the main branch. Never uses the network.
std::optional<DatasetFolder> look_for_dataset(const std::string& id);

// Downloads the card, and then the files that `choose` picks. It keeps to the commit that the cache has, and makes no
// request if they are all there. Failures are those of fetch_model.
using ChooseFiles = std::function<std::vector<std::string>(const DatasetFolder&)>;
std::filesystem::path fetch_dataset(const std::string& id, const ChooseFiles& choose);

}  // namespace longhaul::io

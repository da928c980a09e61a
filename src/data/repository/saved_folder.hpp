#pragma once

#include <filesystem>

#include "data/repository/card.hpp"

// What save_to_disk of the `datasets` library writes: one dataset, or a folder of that kind for each split.
namespace longhaul::data::repository {

bool is_saved_folder(const std::filesystem::path& directory);

// Relative to the directory. A single dataset is the split `train`.
SplitLists saved_splits(const std::filesystem::path& directory);

}  // namespace longhaul::data::repository

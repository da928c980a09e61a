#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/data/sources.hpp"

// Entries of `dataset` that name a dataset with subsets and splits: an id of the hub, a folder of save_to_disk, or a
// directory followed by a subset or a split.
namespace longhaul::data {

// Which split an entry means if it names none.
enum class Purpose { training, validation, all_splits };

// Gives `source` the files that its name means; false if that is a plain path. Never uses the network. Refuses an id
// whose files are not all in the cache, saying how to fetch them.
bool find_named_dataset(DataSource& source, Purpose purpose);

// Downloads what the entry needs, and returns its snapshot; nothing for an entry that is, or looks like, a path.
std::optional<std::filesystem::path> fetch_named_dataset(const std::string& entry, Purpose purpose);

}  // namespace longhaul::data

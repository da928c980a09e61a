#pragma once

#include <string>
#include <vector>

#include "data/repository/card.hpp"

// Which files of a repository make up each split, by the rules of the `datasets` library.
namespace longhaul::data::repository {

// The data files of each split, in order. A split of the card is empty if it has none, or lacks one that the card
// names.
SplitLists files_by_split(const Subset& subset, const std::vector<std::string>& files);

// Whether it is a Parquet or an Arrow file, which holds its own pictures.
bool is_columnar(const std::string& file);

// A name such as train-00002-of-00004.parquet tells of other files. Whether `files` lack some of those.
bool lacks_shards(const std::vector<std::string>& files);

}  // namespace longhaul::data::repository

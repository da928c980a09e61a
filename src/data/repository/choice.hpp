#pragma once

#include <functional>
#include <string>
#include <vector>

#include "longhaul/data/named_dataset.hpp"

#include "data/repository/card.hpp"
#include "data/repository/name.hpp"

namespace longhaul::data::repository {

struct Choice {
  std::vector<std::string> files;
  std::vector<std::string> splits;  // in words, for the log
  bool lacks_validation = false;    // so the training split stands in
};

// The files that a name means, among those of a repository with these subsets. Refuses an unknown subset or split, and
// lists the known ones.
using SplitsOf = std::function<SplitLists(const Subset&)>;
Choice choose_files(const Name& name, Purpose purpose, const std::vector<Subset>& subsets, const SplitsOf& splits_of);

}  // namespace longhaul::data::repository

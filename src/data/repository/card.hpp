#pragma once

#include <map>
#include <string>
#include <vector>

namespace longhaul::data::repository {

using SplitLists = std::map<std::string, std::vector<std::string>>;  // patterns or files, by split

// One of a dataset card's `configs`.
struct Subset {
  std::string name = "default";
  std::string folder;   // data_dir, to which the patterns are relative
  SplitLists patterns;  // empty where the files' names decide
  bool is_default = false;
};

// The YAML between the lines of dashes that start a README.md; empty if there is none. Refuses `configs` that no
// such line ends.
std::string front_matter(std::string readme, const std::string& source = "README.md");

// Empty if it has no `configs`. `source` names the text in a refusal.
std::vector<Subset> parse_subsets(const std::string& yaml, const std::string& source);

}  // namespace longhaul::data::repository

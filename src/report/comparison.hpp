#pragma once

#include <string>
#include <vector>

#include "longhaul/report/report.hpp"

#include "base/json.hpp"

namespace longhaul::report {

// Several runs as one table, with a row a run.
struct Comparison {
  explicit Comparison(const std::vector<NamedRun>& runs);

  std::vector<std::string> names;  // the directories, less the start that they share
  std::vector<Json> args;          // null for a run that has not begun
  std::vector<std::string> keys;   // in which they differ

  // The name, the state, the results that any run has, and then the keys.
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
};

}  // namespace longhaul::report

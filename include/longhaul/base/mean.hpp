#pragma once

#include <map>
#include <string>

namespace longhaul {

// Kept as its two parts, so that means over ranks and over steps can be joined.
struct Mean {
  double sum = 0, count = 0;

  double value() const { return sum / count; }
};

using Metrics = std::map<std::string, Mean>;  // by their names in the log; none has a count of 0

}  // namespace longhaul

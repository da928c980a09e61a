#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "longhaul/data/sample.hpp"

namespace longhaul::data {

// What became of the records of a dataset.
class Tally {
 public:
  enum class Fate { dropped, cut, kept };

  // Counts a record under a reason, and remembers the first few: `place` is a file and line.
  void note(Fate fate, const std::string& reason, const std::string& place, const std::string& detail);

  void add(const Sample& kept);

  // One line of totals, the remarks, then each reason with its examples, indented.
  std::string describe() const;

  // The same reasons on one line, with an example each.
  std::string reasons_in_short() const;

  int64_t records = 0, samples = 0, tokens = 0, targets = 0;
  std::vector<std::string> remarks;  // whole lines

 private:
  struct Reason {
    int64_t count = 0;
    std::vector<std::string> examples;
  };

  int64_t count(Fate fate) const;

  std::map<std::pair<Fate, std::string>, Reason> reasons_;
};

}  // namespace longhaul::data

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/data/sample.hpp"

namespace longhaul::data {

// The records that a dataset loses without the user's having asked for it.
struct Loss {
  int64_t dropped = 0, records = 0;
  std::string where, reasons;  // "in chats.jsonl"; and a line for each reason, with its first record

  double share() const { return dropped == 0 ? 0 : static_cast<double>(dropped) / static_cast<double>(records); }

  // What to tell the user if the share is above max_dropped_share.
  std::optional<std::string> complaint(double max_dropped_share) const;
};

// What became of the records of a dataset.
class Tally {
 public:
  enum class Fate { dropped, dropped_as_asked, cut, kept };

  // Counts a record under a reason, and remembers the first few: `place` is a file and line.
  void note(Fate fate, const std::string& reason, const std::string& place, const std::string& detail);

  void add(const Sample& kept);

  // One line of totals, the remarks, then each reason with its examples, indented.
  std::string describe() const;

  // The same reasons on one line, with an example each.
  std::string reasons_in_short() const;

  // The loss since the last call.
  Loss take_loss(const std::string& where);

  int64_t records = 0, samples = 0, tokens = 0, targets = 0;
  int64_t desirable = 0, undesirable = 0;  // of the samples, those that are examples of KTO
  std::vector<std::string> remarks;        // whole lines

 private:
  struct Reason {
    int64_t count = 0;
    std::vector<std::string> examples;
  };

  int64_t count(Fate fate) const;

  std::map<std::pair<Fate, std::string>, Reason> reasons_;
  std::map<std::string, Reason> untaken_drops_;
  int64_t taken_records_ = 0;
};

}  // namespace longhaul::data

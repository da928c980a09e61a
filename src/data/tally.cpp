#include "longhaul/data/tally.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul::data {
namespace {

constexpr size_t kExamples = 3;

const char* word_for(Tally::Fate fate) {
  if (fate == Tally::Fate::dropped || fate == Tally::Fate::dropped_as_asked) return "dropped";
  return fate == Tally::Fate::cut ? "cut" : "kept";
}

}  // namespace

std::optional<std::string> Loss::complaint(double max_dropped_share) const {
  if (share() <= max_dropped_share) return std::nullopt;
  const int64_t percent = std::min<int64_t>(100, divide_up(100 * dropped, records));
  return str(with_commas(dropped), " of ", counted(records, "record"), ' ', where,
             " would be dropped, more than max_dropped_share (", max_dropped_share, ") allows:\n", reasons,
             "Correct them, or to go on without them, set max_dropped_share: ", static_cast<double>(percent) / 100);
}

void Tally::note(Fate fate, const std::string& reason, const std::string& place, const std::string& detail) {
  Reason& entry = reasons_[{fate, reason}];
  ++entry.count;
  if (entry.examples.size() < kExamples) entry.examples.push_back(printable_line(place + ": " + detail));
  if (fate != Fate::dropped) return;
  Reason& untaken = untaken_drops_[reason];
  if (untaken.count++ == 0) untaken.examples.push_back(printable_line(place + ": " + detail));
}

Loss Tally::take_loss(const std::string& where) {
  Loss loss{.records = records - std::exchange(taken_records_, records), .where = where};
  for (const auto& [name, reason] : std::exchange(untaken_drops_, {})) {
    loss.dropped += reason.count;
    loss.reasons += str("  ", with_commas(reason.count), ' ', name, ", first at ", reason.examples.front(), '\n');
  }
  return loss;
}

void Tally::add(const Sample& kept) {
  ++samples;
  tokens += kept.size();
  targets += kept.targets();
  if (kept.pair && kept.second == kept.size()) ++(kept.pair->desirable != 0 ? desirable : undesirable);
}

int64_t Tally::count(Fate fate) const {
  int64_t total = 0;
  for (const auto& [key, reason] : reasons_) total += key.first == fate ? reason.count : 0;
  return total;
}

std::string Tally::describe() const {
  std::string text = str("data: ", counted(records, "record"), " read, ",
                         with_commas(count(Fate::dropped) + count(Fate::dropped_as_asked)), " dropped, ",
                         with_commas(count(Fate::cut)), " cut; ", counted(samples, "sample"), " kept, with ",
                         counted(tokens, "token"), " and ", counted(targets, "target"));
  if (desirable + undesirable > 0) {
    text +=
        str("\ndata: ", with_commas(desirable), " desirable and ", with_commas(undesirable), " undesirable examples");
  }
  for (const std::string& remark : remarks) text += '\n' + remark;
  for (const auto& [key, reason] : reasons_) {
    text += str("\nwarning: ", counted(reason.count, "record"), ' ', word_for(key.first), ": ", key.second);
    for (const std::string& example : reason.examples) text += "\n  " + example;
    if (const int64_t more = reason.count - std::ssize(reason.examples); more > 0) {
      text += str("\n  and ", with_commas(more), " more");
    }
  }
  return text;
}

std::string Tally::reasons_in_short() const {
  std::vector<std::string> parts;
  parts.reserve(reasons_.size());
  for (const auto& [key, reason] : reasons_) {
    parts.push_back(
        str(with_commas(reason.count), ' ', word_for(key.first), ", ", key.second, " (", reason.examples.front(), ')'));
  }
  return join(parts, "; ");
}

}  // namespace longhaul::data

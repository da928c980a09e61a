#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul {

// The parts, streamed one after another.
template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << item;
    before = separator;
  }
  return out.str();
}

std::string fixed(double value, int decimals);               // 3.14
std::string with_commas(int64_t value);                      // 1,234,567
std::string counted(int64_t count, std::string_view thing);  // 1 rank, 2 ranks
std::string format_bytes(double bytes);                      // 1.5 GiB
std::string format_duration(double seconds);                 // 1h 02m 03s

std::string lowered(std::string text);            // its ASCII letters
std::string_view trimmed(std::string_view text);  // without spaces, tabs and line ends at either end

// The candidate that `word` is most likely a misspelling of; empty if none is close.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace longhaul

#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/data/record.hpp"

namespace longhaul::test {

using Cases = std::vector<std::pair<std::string, std::string>>;

// The cases write ' for ".
inline std::string quoted_json(std::string text) {
  std::replace(text.begin(), text.end(), '\'', '"');
  return text;
}

// What `action` returns, or else how it gives up on the record.
template <class Action>
std::string outcome(Action&& action) {
  try {
    return action();
  } catch (const data::BadRecord& bad) {
    return str("dropped, ", bad.reason(), ": ", bad.what());
  } catch (const InputError& error) {
    return str("refused: ", error.what());
  }
}

}  // namespace longhaul::test

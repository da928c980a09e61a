#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "longhaul/base/error.hpp"

namespace longhaul {

// All that is wrong with a config, so that one edit can put it right.
class Complaints {
 public:
  // `key` is the one whose deletion would do, as the user spelled it; empty if there is none.
  template <class... Parts>
  void add(const std::string& key, const Parts&... parts) {
    lines_.push_back(longhaul::str(parts...));
    if (!key.empty() && std::ranges::count(keys_, key) == 0) keys_.push_back(key);
  }

  void refuse_if_any() const {
    constexpr std::string_view next_line = "\n       ";  // under the text after "error: "
    if (lines_.empty()) return;
    refuse(join(lines_, next_line), keys_.size() > 1 ? str(next_line, "Correct or delete: ", join(keys_)) : "");
  }

 private:
  std::vector<std::string> lines_, keys_;
};

}  // namespace longhaul

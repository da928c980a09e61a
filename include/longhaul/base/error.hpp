#pragma once

#include <stdexcept>

#include "longhaul/base/text.hpp"

namespace longhaul {

enum class ExitCode { finished = 0, failed = 1, bad_input = 2, stopped = 75 };

// Something the user can fix. The message names the key, or the file and line, and the fix.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Work was given up because a stop was requested.
class Stopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InputError(longhaul::str(parts...));
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(longhaul::str(parts...));
}

}  // namespace longhaul

#pragma once

#include <string>

#include "longhaul/base/error.hpp"

namespace longhaul::test {

// The message with which `action` refuses its input, or "accepted".
template <class Action>
std::string refusal(Action&& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

}  // namespace longhaul::test

#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

#include "longhaul/base/text.hpp"

namespace longhaul::io {

// The value of the first of these variables that has one, or else empty.
inline std::string environment(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

// As huggingface_hub reads a switch.
inline bool is_switched_on(std::initializer_list<const char*> variables) {
  const std::string value = lowered(environment(variables));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace longhaul::io

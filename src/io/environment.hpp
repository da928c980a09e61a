#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

namespace longhaul::io {

// The value of the first of these variables that has one, or else empty.
inline std::string environment(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

}  // namespace longhaul::io

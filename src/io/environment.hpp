#pragma once

#include <cctype>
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

// As huggingface_hub reads a switch.
inline bool is_switched_on(std::initializer_list<const char*> variables) {
  std::string value = environment(variables);
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace longhaul::io

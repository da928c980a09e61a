#pragma once

#include <string>
#include <string_view>

namespace longhaul {

// Whether it is UTF-16 or UTF-32, which yaml-cpp decodes: YAML starts with an ASCII character.
inline bool is_wide_yaml(std::string_view bytes) { return bytes.substr(0, 4).find('\0') != std::string_view::npos; }

// A config file for yaml-cpp, which decodes it but knows neither CR as a line ending nor a byte-order mark further
// down.
std::string read_config_text(const std::string& file);

}  // namespace longhaul

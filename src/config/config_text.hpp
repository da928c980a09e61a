#pragma once

#include <string>

namespace longhaul {

// A config file for yaml-cpp, which decodes it but knows neither CR as a line ending nor a byte-order mark further
// down.
std::string read_config_text(const std::string& file);

}  // namespace longhaul

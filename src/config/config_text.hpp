#pragma once

#include <string>

namespace longhaul {

// A config file in UTF-8, UTF-16 or UTF-32, as UTF-8 with no byte-order mark and with "\n" for every line ending.
std::string read_config_text(const std::string& file);

}  // namespace longhaul

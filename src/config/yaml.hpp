#pragma once

#include <string>
#include <vector>

#include "config/settings.hpp"

// YAML, within limits on what aliases may expand to. `source` names the text in a refusal.
namespace longhaul {

std::vector<Setting> parse_yaml_settings(const std::string& text, const std::string& source);
Json parse_yaml_value(const std::string& text, const std::string& source);

}  // namespace longhaul

#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

namespace longhaul {

using Json = nlohmann::ordered_json;

// Refuses, naming the file, one that is missing, malformed or not a JSON object.
Json read_json_object(const std::filesystem::path& file);

}  // namespace longhaul

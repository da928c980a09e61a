#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

namespace longhaul {

using Json = nlohmann::ordered_json;

// Refuses, naming the file, one that is missing, malformed or not a JSON object.
Json read_json_object(const std::filesystem::path& file);

// An empty object for a missing file. A dangling link is refused, so that an unfinished download is not passed over.
Json read_json_if_present(const std::filesystem::path& file);

}  // namespace longhaul

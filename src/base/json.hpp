#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace longhaul {

using Json = nlohmann::ordered_json;
using JsonMember = std::pair<std::string, Json>;

// An object finds a key by searching all of them. So use these three, which take linear time, for what users wrote,
// and neither Json::parse nor operator[] in a loop.
Json json_from(std::string_view text);          // throws a Json::exception
Json json_or_null_from(std::string_view text);  // null for text that is not JSON
// Moves from the members. A name that is given twice keeps its first place and its last value.
Json json_object_of(std::span<JsonMember> members);

// What is not known is null in JSON, and 0 or empty here.
template <class Value>
Json or_null(const Value& value) {
  return value == Value() ? Json() : Json(value);
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

// Refuses, naming the file, one that is missing, malformed or not a JSON object.
Json read_json_object(const std::filesystem::path& file);

// An empty object for a missing file. A dangling link is refused, so that an unfinished download is not passed over.
Json read_json_if_present(const std::filesystem::path& file);

}  // namespace longhaul

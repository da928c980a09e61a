#include "base/json.hpp"

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"

namespace longhaul {

Json read_json_object(const std::filesystem::path& file) {
  const std::string text = read_input(file);
  Json parsed;
  try {
    parsed = Json::parse(text);
  } catch (const Json::exception& error) {
    refuse(file.string(), " is not valid JSON: ", error.what());
  }
  if (!parsed.is_object()) refuse(file.string(), " must hold a JSON object");
  return parsed;
}

Json read_json_if_present(const std::filesystem::path& file) {
  return is_present(file) ? read_json_object(file) : Json::object();
}

}  // namespace longhaul

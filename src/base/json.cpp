#include "base/json.hpp"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"

namespace longhaul {

Json read_json_object(const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  if (!in) refuse_file(errno, "cannot read ", file.string(), ": ", std::strerror(errno));
  Json parsed;
  try {
    parsed = Json::parse(in);
  } catch (const std::exception& error) {
    refuse(file.string(), " is not valid JSON: ", error.what());
  }
  if (!parsed.is_object()) refuse(file.string(), " must hold a JSON object");
  return parsed;
}

Json read_json_if_present(const std::filesystem::path& file) {
  return is_present(file) ? read_json_object(file) : Json::object();
}

}  // namespace longhaul

#include "base/json.hpp"

#include <unordered_map>

#include "longhaul/base/error.hpp"

#include "base/json_builder.hpp"
#include "base/paths.hpp"

namespace longhaul {
namespace {

struct QuietBuilder : JsonBuilder {
  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& /*error*/) {
    return false;
  }
};

}  // namespace

Json json_from(std::string_view text) {
  JsonBuilder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json json_or_null_from(std::string_view text) {
  try {
    QuietBuilder builder;
    return Json::sax_parse(text, &builder) ? builder.take() : Json();
  } catch (const Json::exception&) {
    return {};  // nested too deeply
  }
}

Json json_object_of(std::span<JsonMember> members) {
  constexpr size_t kFewMembers = 16;  // among which a search is quicker than an index
  Json result = Json::object();
  auto& object = result.get_ref<Json::object_t&>();
  object.reserve(members.size());  // so the index stays valid; and growing would copy every value
  std::unordered_map<std::string_view, Json*> index;
  for (auto& [name, value] : members) {
    if (members.size() <= kFewMembers) {
      const auto known = object.find(name);
      (known != object.end() ? *known : object.emplace_back(std::move(name), nullptr)).second = std::move(value);
    } else if (const auto known = index.find(name); known != index.end()) {
      *known->second = std::move(value);
    } else {
      auto& added = object.emplace_back(std::move(name), std::move(value));
      index.emplace(added.first, &added.second);
    }
  }
  return result;
}

Json read_json_object(const std::filesystem::path& file) {
  const std::string text = read_input(file);
  Json parsed;
  try {
    parsed = json_from(text);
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

#include "config/fields.hpp"

#include <algorithm>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

bool is_whole_from(const Json& value, int64_t low) {
  return value.is_number_integer() && value.get<int64_t>() >= low && value.get<int64_t>() <= INT32_MAX;
}

}  // namespace

bool Fields::has(const std::string& name) const {
  read_.insert(name);
  return object_.contains(name) && !object_[name].is_null();
}

std::vector<JsonMember> Fields::unread() const {
  std::vector<JsonMember> members;
  for (const auto& field : object_.items()) {
    if (!field.value().is_null() && !read_.contains(field.key())) members.emplace_back(field.key(), field.value());
  }
  return members;
}

int64_t Fields::whole(const std::string& name, int64_t low, std::optional<int64_t> fallback) const {
  if (!has(name) && fallback) return *fallback;
  if (!has(name) || !is_whole_from(raw(name), low)) reject(name, str("it must be a whole number from ", low));
  return raw(name);
}

std::vector<int64_t> Fields::wholes(const std::string& name, int64_t low) const {
  const auto acceptable = [&](const Json& item) { return is_whole_from(item, low); };
  if (!has(name) || !raw(name).is_array() || raw(name).empty() ||
      !std::all_of(raw(name).begin(), raw(name).end(), acceptable)) {
    reject(name, str("it must be a list of whole numbers from ", low));
  }
  return raw(name);
}

double Fields::positive(const std::string& name, std::optional<double> fallback) const {
  if (!has(name) && fallback) return *fallback;
  if (!has(name) || !raw(name).is_number() || raw(name).get<double>() <= 0) reject(name, "it must be a number above 0");
  return raw(name);
}

bool Fields::flag(const std::string& name, bool fallback) const {
  if (!has(name)) return fallback;
  if (!raw(name).is_boolean()) reject(name, "it must be true or false");
  return raw(name);
}

std::string Fields::word(const std::string& name, const std::optional<std::string>& fallback) const {
  if (!has(name) && fallback) return *fallback;
  if (!has(name) || !raw(name).is_string()) reject(name, "it must be text");
  return raw(name);
}

void Fields::allow_only(const std::vector<std::string>& names) const {
  for (const auto& field : object_.items()) {
    if (!field.value().is_null() && std::ranges::count(names, field.key()) == 0) {
      reject(field.key(), "the known fields are " + join(names));
    }
  }
}

void Fields::reject(const std::string& name, const std::string& because) const {
  refuse(where_, ": ", name, " is ", has(name) ? raw(name).dump().substr(0, 80) : "missing", ", but ", because);
}

}  // namespace longhaul

#include "longhaul/config/definition.hpp"

#include <algorithm>

#include "longhaul/base/error.hpp"

#include "config/keys.hpp"

namespace longhaul {
namespace {

// A binding takes scalars as text, as a file or a flag gives them.
void set_from_json(const Key& key, const std::string& text, RunConfig& config) {
  const Json value = Json::parse(text, nullptr, false);
  if (value.is_discarded() || !key.binding.set(config, value.is_number() || value.is_boolean() ? Json(text) : value)) {
    refuse("the run began with ", key.name, ": ", text, ", which is not ", key.binding.accepts);
  }
}

}  // namespace

Definition with_implied_keys(Definition stored) {
  RunConfig earlier = default_config();
  for (const std::string& name : key_names()) {
    const Key& key = *find_key(name);
    if (key.implied && !stored.contains(name)) set_from_json(key, key.implied(stored), earlier);
  }
  stored.merge(defining_keys(earlier));  // which leaves the keys that it has
  return stored;
}

RunConfig keep_begun_values(RunConfig config, const Definition& stored) {
  config.has_begun = true;
  for (const auto& [name, value] : with_implied_keys(stored)) {
    const Key* key = find_key(name);
    if (key == nullptr || key->effect != Effect::settled) continue;
    if (!config.given.contains(name) && !may_change(config, name)) set_from_json(*key, value, config);
  }
  return config;
}

RunConfig with_stored_values(RunConfig config, const Definition& stored, std::span<const char* const> names) {
  for (const char* name : names) {
    if (stored.contains(name)) set_from_json(*find_key(name), stored.at(name), config);
  }
  return config;
}

RunConfig as_if_begun(RunConfig config) {
  config.has_begun = true;
  return config;
}

bool may_change(const RunConfig& config, const std::string& key) {
  const auto is_named = [&](const std::string& name) {
    return std::ranges::count(config.resume_allow_changes, name) > 0;
  };
  return is_named(key) || (key == "packing_length" && (is_named("max_length") || is_named("packing")));
}

}  // namespace longhaul

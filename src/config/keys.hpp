#pragma once

#include <functional>
#include <string>
#include <vector>

#include "longhaul/config/run_config.hpp"

#include "base/json.hpp"

namespace longhaul {

// args.json states its format, and is also a config.
constexpr const char* kVersionKey = "format_version";
constexpr int kConfigFormatVersion = 1;

// How many words follow the key's flag.
enum class Arity { one, boolean, list, object };

// How one key's value is read and written. Scalars arrive as strings, since YAML and flags carry no types.
struct Binding {
  Arity arity = Arity::one;
  std::string accepts;                               // for messages: "a whole number of at least 1"
  std::function<bool(RunConfig&, const Json&)> set;  // false if the value is not acceptable
  std::function<Json(const RunConfig&)> get;
};

// Whether a key alters the mathematics, so that a run cannot resume across a change in it.
enum class Effect { free, defining };

struct Key {
  std::string name, default_value;
  Binding binding;
  Effect effect = Effect::free;
  std::string meaning;
};

struct KeyArea {
  std::string title;
  std::vector<Key> keys;
};

const std::vector<KeyArea>& key_areas();
const Key* find_key(const std::string& name);
std::vector<std::string> key_names();

}  // namespace longhaul

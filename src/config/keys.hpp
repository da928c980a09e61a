#pragma once

#include <functional>
#include <string>
#include <vector>

#include "longhaul/config/definition.hpp"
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

enum class Effect {
  free,
  defining,  // it alters the mathematics, so a run cannot resume across a change in it
  settled,   // defining, and where it is not given a run keeps its first launch's value: for a default that may vary
};

struct Key {
  std::string name, default_value;
  Binding binding;
  Effect effect = Effect::free;
  std::string meaning;

  // For a defining key: its value, as JSON, in a run that was stored before the key existed. Unset, it is the default.
  std::function<std::string(const Definition& stored)> implied;
};

struct KeyArea {
  std::string title;
  std::vector<Key> keys;
};

// ms-swift writes None for a key that it does not use.
Key unset_is_default(Key key);

KeyArea tower_keys();
KeyArea quantization_keys();

const std::vector<KeyArea>& key_areas();
const Key* find_key(const std::string& name);
std::vector<std::string> key_names();

}  // namespace longhaul

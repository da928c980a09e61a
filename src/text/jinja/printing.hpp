#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.hpp"

namespace longhaul::text::jinja {

// Python's str() and repr().
Value to_string(Heap& heap, const Value& value);
Value to_repr(Heap& heap, const Value& value);

// Markup's escaping; a string that is already markup stays as it is.
Value to_markup(Heap& heap, const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false, sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ", key_separator = ": ";
};
Value to_json(Heap& heap, const Value& value, const JsonStyle& style);

}  // namespace longhaul::text::jinja

#pragma once

#include <string_view>

#include "text/jinja/value.hpp"

// JSON arrays of objects as a template's values, each string marked with its origin.
namespace longhaul::text {

// A message's role is marked with the message as its turn; all else in it has the message as its source.
jinja::Value parse_messages(jinja::Heap& heap, std::string_view json);

// Empty text, or null, gives none.
jinja::Value parse_tools(jinja::Heap& heap, std::string_view json);

}  // namespace longhaul::text

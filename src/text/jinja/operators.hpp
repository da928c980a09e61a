#pragma once

#include "text/jinja/value.hpp"

// Python's operators, and Jinja's rules for attributes and items.
namespace longhaul::text::jinja {

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  unequal,
  less,
  at_most,
  greater,
  at_least,
  in,
  not_in
};

// Text that is added to a string becomes part of `turn`.
Value apply(Heap& heap, Operator op, const Value& a, const Value& b, int32_t turn = Origin::nobody);

// object.name tries a method before a key; object[key] tries the key first.
Value get_attribute(Heap& heap, const Value& object, const Value& name);
Value get_item(Heap& heap, const Value& object, const Value& key);
Value get_slice(Heap& heap, const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace longhaul::text::jinja

#include "longhaul/base/error.hpp"

#include "text/jinja/builtins.hpp"

namespace longhaul::text::jinja {
namespace {

constexpr std::string_view lacking_string_methods[] = {
    "casefold",   "center",      "encode",    "expandtabs", "format_map",   "isalnum", "isalpha",
    "isascii",    "isdecimal",   "isdigit",   "islower",    "isidentifier", "istitle", "isnumeric",
    "isupper",    "isprintable", "ljust",     "maketrans",  "partition",    "rindex",  "rjust",
    "rpartition", "swapcase",    "translate", "zfill"};
constexpr std::string_view mutating_dict_methods[] = {"clear", "pop", "popitem", "setdefault", "update"};
constexpr std::string_view mutating_list_methods[] = {"append", "clear",  "extend",  "insert",
                                                      "pop",    "remove", "reverse", "sort"};

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

Value get(Call& call) {
  const auto [key, fallback] = call.bind("key", "default");
  const Value* found = find_key(call.heap, call.self, call.required(key));
  return found != nullptr ? *found : fallback.value_or(Value::none());
}

Value keys(Call& call) {
  call.bind();
  return call.heap.sequence(Kind::view, iterate(call.heap, call.self));
}

Value values(Call& call) {
  call.bind();
  std::vector<Value> found;
  for (size_t at = 1; at < call.self.list->items.size(); at += 2) found.push_back(call.self.list->items[at]);
  return call.heap.sequence(Kind::view, std::move(found));
}

Value items(Call& call) {
  call.bind();
  return call.heap.sequence(Kind::view, key_value_pairs(call.heap, call.self));
}

// Nothing can change a list or a dictionary, so it serves as its own copy.
Value copy(Call& call) {
  call.bind();
  return call.self;
}

Value count(Call& call) {
  const Value wanted = call.required(call.bind("value")[0]);
  return Value::of_integer(
      std::ranges::count_if(call.self.items(), [&](const Value& item) { return equal(call.heap, item, wanted); }));
}

Value index(Call& call) {
  const Value wanted = call.required(call.bind("value")[0]);
  for (uint32_t at = 0; at < call.self.size; ++at) {
    if (equal(call.heap, call.self.items()[at], wanted)) return Value::of_integer(at);
  }
  refuse("'index' did not find the value");
}

Value cycle(Call& call) {
  if (call.positional.empty()) refuse("'cycle' needs more arguments");
  return call.positional[call.self.begin % call.positional.size()];
}

Builtin find_method(const Value& object, std::string_view name) {
  static constexpr NamedBuiltin of_dicts[] = {
      {"get", get}, {"keys", keys}, {"values", values}, {"items", items}, {"copy", copy}};
  static constexpr NamedBuiltin of_lists[] = {{"count", count}, {"index", index}, {"copy", copy}};
  if (object.is(Kind::dict)) return find_builtin(of_dicts, name);
  if (object.is(Kind::string)) return find_string_method(name);
  if (object.is_indexed()) return find_builtin(of_lists, name);
  return object.is(Kind::loop) && name == "cycle" ? cycle : nullptr;
}

}  // namespace

bool has_method(const Value& object, std::string_view name) {
  return find_method(object, name) != nullptr || (object.is(Kind::string) && is_among(lacking_string_methods, name)) ||
         (object.is(Kind::loop) && name == "changed");
}

bool is_mutating_method(const Value& object, std::string_view name) {
  return (object.is(Kind::dict) && is_among(mutating_dict_methods, name)) ||
         (object.is(Kind::list) && is_among(mutating_list_methods, name));
}

Value call_method(Call& call) {
  const std::string_view name = call.name.text();
  const Builtin method = find_method(call.self, name);
  if (method == nullptr && has_method(call.self, name)) refuse_unsupported("method", name);
  if (is_mutating_method(call.self, name)) refuse("'", name, "' changes its object, which a template may not do");
  require_defined(call.self);
  if (method == nullptr) refuse(type_name(call.self), " has no method '", name, "'");
  return method(call);
}

}  // namespace longhaul::text::jinja

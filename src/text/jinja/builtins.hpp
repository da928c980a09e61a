#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

// The filters, tests, functions and methods that a template can call.
namespace longhaul::text::jinja {

using Argument = std::optional<Value>;

struct NamedValue {
  Value name, value;
};

struct Call {
  Heap& heap;
  Value name;
  Value self;  // the input of a filter or test, or a method's object
  std::vector<Value> positional;
  std::vector<NamedValue> named;

  // The arguments for these parameters, whether given by position or by name. Refuses any others.
  template <class... Names>
  std::array<Argument, sizeof...(Names)> bind(Names... parameters) const {
    std::array<Argument, sizeof...(Names)> arguments;
    bind_into(std::array<std::string_view, sizeof...(Names)>{parameters...}, arguments);
    return arguments;
  }
  void bind_into(std::span<const std::string_view> parameters, std::span<Argument> arguments) const;

  // These refuse an argument that is missing or of another type.
  Value required(const Argument& argument) const;
  Value string(const Argument& argument) const;
  int64_t integer(const Argument& argument, int64_t fallback) const;
};

inline bool is_given(const Argument& argument) { return argument && !argument->is(Kind::none); }
inline bool is_set(const Argument& argument) { return argument && is_true(*argument); }

using Builtin = Value (*)(Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin run;
};

// Each returns null for a name that it lacks.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_function(std::string_view name);
Builtin find_string_method(std::string_view name);

[[noreturn]] void refuse_unsupported(std::string_view what, std::string_view name);

// Whether Python has the method, implemented here or not. The sandbox hides those that change their object.
bool has_method(const Value& object, std::string_view name);
bool is_mutating_method(const Value& object, std::string_view name);
Value call_method(Call& call);

Value call_string_method(Heap& heap, const Value& string, std::string_view name);
Value join_texts(Heap& heap, std::span<const Value> items, const Value& separator);
Value format_with_percent(Heap& heap, const Value& format, std::span<const Value> values);

}  // namespace longhaul::text::jinja

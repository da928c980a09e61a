#include "text/jinja/builtins.hpp"

#include "longhaul/base/error.hpp"

namespace longhaul::text::jinja {

void Call::bind_into(std::span<const std::string_view> parameters, std::span<Argument> arguments) const {
  if (positional.size() > parameters.size()) {
    refuse("'", name.text(), "' takes at most ", counted(static_cast<int64_t>(parameters.size()), "argument"));
  }
  std::ranges::copy(positional, arguments.begin());
  for (const NamedValue& argument : named) {
    const size_t at = std::ranges::find(parameters, argument.name.text()) - parameters.begin();
    if (at == parameters.size()) refuse("'", name.text(), "' has no parameter '", argument.name.text(), "'");
    if (arguments[at]) refuse("'", name.text(), "' got '", argument.name.text(), "' twice");
    arguments[at] = argument.value;
  }
}

Value Call::required(const Argument& argument) const {
  if (!argument) refuse("'", name.text(), "' needs more arguments");
  return *argument;
}

Value Call::string(const Argument& argument) const {
  if (!required(argument).is(Kind::string)) refuse_type(name.text(), *argument);
  return *argument;
}

int64_t Call::integer(const Argument& argument, int64_t fallback) const {
  if (!is_given(argument)) return fallback;
  if (!argument->is_integral()) refuse_type(name.text(), *argument);
  return argument->integer;
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->run;
}

void refuse_unsupported(std::string_view what, std::string_view name) {
  refuse("the ", what, " '", name, "' is not supported");
}

}  // namespace longhaul::text::jinja

#include "longhaul/base/error.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"

// Jinja's tests: what can follow `is`.
namespace longhaul::text::jinja {
namespace {

template <Kind... Kinds>
Value has_kind(Call& call) {
  call.bind();
  return Value::of_bool((call.self.is(Kinds) || ...));
}

Value defined(Call& call) { return Value::of_bool(!is_true(has_kind<Kind::undefined>(call))); }

Value iterable(Call& call) { return Value::of_bool(is_true(has_kind<Kind::loop>(call)) || is_iterable(call.self)); }

template <bool Wanted>
Value is_exactly(Call& call) {
  return Value::of_bool(is_true(has_kind<Kind::boolean>(call)) && is_true(call.self) == Wanted);
}

template <Operator Comparison>
Value compares(Call& call) {
  return apply(call.heap, Comparison, call.self, call.required(call.bind("other")[0]));
}

Value leaves(const Call& call, const Value& divisor, int64_t remainder) {
  const Value left = apply(call.heap, Operator::modulo, call.self, divisor);
  return Value::of_bool(equal(call.heap, left, Value::of_integer(remainder)));
}

template <int64_t Remainder>
Value has_parity(Call& call) {
  call.bind();
  return leaves(call, Value::of_integer(2), Remainder);
}

Value divisible(Call& call) { return leaves(call, call.required(call.bind("num")[0]), 0); }

Value same_as(Call& call) {
  const Value other = call.required(call.bind("other")[0]);
  if (!other.is(Kind::none) && !other.is(Kind::boolean)) refuse("'sameas' supports only none, true and false");
  return Value::of_bool(call.self.kind == other.kind && equal(call.heap, call.self, other));
}

}  // namespace

Builtin find_test(std::string_view name) {
  static constexpr NamedBuiltin tests[] = {
      {"defined", defined},
      {"undefined", has_kind<Kind::undefined>},
      {"none", has_kind<Kind::none>},
      {"boolean", has_kind<Kind::boolean>},
      {"true", is_exactly<true>},
      {"false", is_exactly<false>},
      {"integer", has_kind<Kind::integer, Kind::huge_integer>},
      {"float", has_kind<Kind::real>},
      {"number", has_kind<Kind::boolean, Kind::integer, Kind::huge_integer, Kind::real>},
      {"string", has_kind<Kind::string>},
      {"mapping", has_kind<Kind::dict>},
      {"iterable", iterable},
      {"sequence", has_kind<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict>},
      {"callable", has_kind<Kind::undefined, Kind::loop, Kind::macro, Kind::function, Kind::method>},
      {"even", has_parity<0>},
      {"odd", has_parity<1>},
      {"divisibleby", divisible},
      {"sameas", same_as},
      {"in", compares<Operator::in>},
      {"==", compares<Operator::equal>},
      {"eq", compares<Operator::equal>},
      {"equalto", compares<Operator::equal>},
      {"!=", compares<Operator::unequal>},
      {"ne", compares<Operator::unequal>},
      {"<", compares<Operator::less>},
      {"lt", compares<Operator::less>},
      {"lessthan", compares<Operator::less>},
      {"<=", compares<Operator::at_most>},
      {"le", compares<Operator::at_most>},
      {">", compares<Operator::greater>},
      {"gt", compares<Operator::greater>},
      {"greaterthan", compares<Operator::greater>},
      {">=", compares<Operator::at_least>},
      {"ge", compares<Operator::at_least>}};
  return find_builtin(tests, name);
}

}  // namespace longhaul::text::jinja

#include "text/jinja/operators.hpp"

#include <cmath>
#include <limits>

#include "longhaul/base/error.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text::jinja {
namespace {

void require_fit(bool overflowed) {
  if (overflowed) refuse("integers beyond 64 bits are not supported");
}

int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 1;
  if (op == Operator::add) {
    require_fit(__builtin_add_overflow(a, b, &result));
  } else if (op == Operator::subtract) {
    require_fit(__builtin_sub_overflow(a, b, &result));
  } else if (op == Operator::multiply) {
    require_fit(__builtin_mul_overflow(a, b, &result));
  } else if (op == Operator::power) {
    for (; b > 0; b /= 2) {
      if (b % 2 == 1) require_fit(__builtin_mul_overflow(result, a, &result));
      if (b > 1) require_fit(__builtin_mul_overflow(a, a, &a));
    }
  } else {
    require_fit(a == std::numeric_limits<int64_t>::min() && b == -1);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == Operator::modulo ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  return result;
}

double real_arithmetic(Operator op, double a, double b) {
  if (op == Operator::add) return a + b;
  if (op == Operator::subtract) return a - b;
  if (op == Operator::multiply) return a * b;
  if (op == Operator::divide) return a / b;
  if (op == Operator::power) return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Operator::modulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value arithmetic(Operator op, const Value& a, const Value& b) {
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  const bool inverts = op == Operator::power && b.number() < 0;
  if ((divides && b.number() == 0) || (inverts && a.number() == 0)) refuse("division by zero");
  if (a.is_integral() && b.is_integral() && op != Operator::divide && !inverts) {
    return Value::of_integer(integer_arithmetic(op, a.integer, b.integer));
  }
  return Value::of_real(real_arithmetic(op, a.number(), b.number()));
}

Value join_strings(Heap& heap, const Value& a, const Value& b, int32_t turn) {
  Writer out(heap, a);
  out.write(b, turn);
  return out.value();
}

Value add_strings(Heap& heap, const Value& a, const Value& b, int32_t turn) {
  if (!a.is_markup && !b.is_markup) return join_strings(heap, a, b, turn);
  Value markup = join_strings(heap, to_markup(heap, a), to_markup(heap, b), turn);
  markup.is_markup = true;
  return markup;
}

// In place where nothing follows `a` yet, so that a list which grows in a loop takes linear time.
Value add_sequences(Heap& heap, const Value& a, const Value& b) {
  Value sum = a.size == a.list->items.size() ? a : heap.sequence(a.kind, iterate(heap, a));
  heap.reserve(b.size * sizeof(Value));
  for (const Value& item : iterate(heap, b)) sum.list->items.push_back(item);
  sum.size += b.size;
  return sum;
}

Value repeat(Heap& heap, const Value& value, int64_t times) {
  if (value.size == 0 || times < 0) times = 0;
  heap.step(std::min<size_t>(times, max_steps + 1));
  Value result = value.is(Kind::string) ? heap.text("") : heap.sequence(value.kind);
  for (; times > 0; --times) result = apply(heap, Operator::add, result, value);
  return result;
}

bool contains(Heap& heap, const Value& container, const Value& item) {
  if (container.is(Kind::dict)) return find_key(heap, container, item) != nullptr;
  if (container.is(Kind::string)) {
    if (!item.is(Kind::string)) refuse("cannot look for ", type_name(item), " in a string");
    heap.scan(container.size);
    return find_text(container.text(), item.text()) != std::string_view::npos;
  }
  if (!is_iterable(container)) refuse_type("in", container);
  return std::ranges::any_of(iterate(heap, container), [&](const Value& other) { return equal(heap, item, other); });
}

Value calculate(Heap& heap, Operator op, const Value& a, const Value& b, int32_t turn) {
  if (a.is_number() && b.is_number()) return arithmetic(op, a, b);
  if (op == Operator::add && a.kind == b.kind) {
    if (a.is(Kind::string)) return add_strings(heap, a, b, turn);
    if (a.is_indexed()) return add_sequences(heap, a, b);
  }
  if (op == Operator::multiply) {
    if (b.is_integral() && (a.is(Kind::string) || a.is_indexed())) return repeat(heap, a, b.integer);
    if (a.is_integral() && (b.is(Kind::string) || b.is_indexed())) return repeat(heap, b, a.integer);
  }
  if (op == Operator::modulo && a.is(Kind::string)) {
    return format_with_percent(heap, a, b.is(Kind::tuple) ? iterate(heap, b) : std::vector<Value>{b});
  }
  require_defined(a);
  require_defined(b);
  static constexpr const char* symbols[] = {"+", "-", "*", "/", "//", "%", "**"};
  refuse("cannot apply '", symbols[static_cast<size_t>(op)], "' to ", type_name(a), " and ", type_name(b));
}

Value loop_attribute(const Value& loop, const Value& name) {
  const int64_t index = loop.begin, count = loop.size;
  const std::string_view word = name.text();
  if (word == "index0") return Value::of_integer(index);
  if (word == "first") return Value::of_bool(index == 0);
  if (word == "last") return Value::of_bool(index + 1 == count);
  if (word == "index") return Value::of_integer(index + 1);
  if (word == "length") return Value::of_integer(count);
  if (word == "revindex") return Value::of_integer(count - index);
  if (word == "revindex0") return Value::of_integer(count - index - 1);
  if (word == "depth") return Value::of_integer(1);
  if (word == "depth0") return Value::of_integer(0);
  if (word == "previtem" && index > 0) return loop.items()[index - 1];
  if (word == "nextitem" && index + 1 < count) return loop.items()[index + 1];
  return Value::undefined(name);
}

struct Stride {
  int64_t start, stop, step;
};

Stride resolve_slice(int64_t count, const Value& start, const Value& stop, const Value& step) {
  const auto integer_or = [](const Value& bound, int64_t fallback) {
    if (!bound.is(Kind::none) && !bound.is_integral()) refuse_type("[:]", bound);
    return bound.is(Kind::none) ? fallback : bound.integer;
  };
  const int64_t by = std::clamp(integer_or(step, 1), -count - 1, count + 1);
  if (by == 0) refuse("a slice's step cannot be zero");
  const int64_t lowest = by > 0 ? 0 : -1, highest = lowest + count;
  const auto place = [&](const Value& bound, int64_t fallback) {
    const int64_t index = integer_or(bound, 0);
    return bound.is(Kind::none) ? fallback : std::clamp(index < 0 ? index + count : index, lowest, highest);
  };
  return {place(start, by > 0 ? lowest : highest), place(stop, by > 0 ? highest : lowest), by};
}

Value characters_between(const Value& string, int64_t start, int64_t stop) {
  const auto skip = [&](size_t at, int64_t count) {
    for (; count > 0; --count) at += character_at(string.text(), at).size;
    return at;
  };
  const size_t from = skip(0, start);
  return string.substring(from, skip(from, stop - start));
}

}  // namespace

Value apply(Heap& heap, Operator op, const Value& a, const Value& b, int32_t turn) {
  switch (op) {
    case Operator::concatenate:
      return join_strings(heap, to_string(heap, a), to_string(heap, b), turn);
    case Operator::equal:
      return Value::of_bool(equal(heap, a, b));
    case Operator::unequal:
      return Value::of_bool(!equal(heap, a, b));
    case Operator::less:
      return Value::of_bool(less(heap, a, b));
    case Operator::at_most:
      return Value::of_bool(less(heap, a, b) || equal(heap, a, b));
    case Operator::greater:
      return Value::of_bool(less(heap, b, a));
    case Operator::at_least:
      return Value::of_bool(less(heap, b, a) || equal(heap, a, b));
    case Operator::in:
      return Value::of_bool(contains(heap, b, a));
    case Operator::not_in:
      return Value::of_bool(!contains(heap, b, a));
    default:
      return calculate(heap, op, a, b, turn);
  }
}

Value get_attribute(Heap& heap, const Value& object, const Value& name) {
  require_defined(object);
  if (has_method(object, name.text())) return heap.sequence(Kind::method, {object, name});
  if (is_mutating_method(object, name.text())) return Value::undefined(name);
  if (object.is(Kind::loop)) return loop_attribute(object, name);
  const Value* found = object.is(Kind::dict) || object.is(Kind::space) ? find_key(heap, object, name) : nullptr;
  return found != nullptr ? *found : Value::undefined(name);
}

Value get_item(Heap& heap, const Value& object, const Value& key) {
  require_defined(object);
  if (object.is(Kind::dict)) {
    if (const Value* found = find_key(heap, object, key)) return *found;
  }
  if (key.is(Kind::string)) return get_attribute(heap, object, key);
  if (!key.is_integral() || !(object.is_indexed() || object.is(Kind::string))) return {};
  const auto count = static_cast<int64_t>(length(heap, object));
  const int64_t index = key.integer < 0 ? key.integer + count : key.integer;
  if (index < 0 || index >= count) return {};
  return object.is_indexed() ? object.items()[index] : characters_between(object, index, index + 1);
}

Value get_slice(Heap& heap, const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexed() && !object.is(Kind::string)) refuse_type("[:]", object);
  const Stride stride = resolve_slice(static_cast<int64_t>(length(heap, object)), start, stop, step);
  if (object.is(Kind::string) && stride.step == 1) return characters_between(object, stride.start, stride.stop);
  const Value whole = object.is_indexed() ? object : heap.sequence(Kind::list, iterate(heap, object));
  std::vector<Value> chosen;
  for (int64_t at = stride.start; stride.step > 0 ? at < stride.stop : at > stride.stop; at += stride.step) {
    chosen.push_back(whole.items()[at]);
  }
  if (object.is_indexed()) return heap.sequence(object.kind, std::move(chosen));
  return join_texts(heap, chosen, heap.text(""));
}

}  // namespace longhaul::text::jinja

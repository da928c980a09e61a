#include <charconv>
#include <cmath>

#include "longhaul/base/error.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/unicode.hpp"

// The filters that work on strings and numbers.
namespace longhaul::text::jinja {
namespace {

Value as_string_method(Call& call) {
  call.self = to_string(call.heap, call.self);
  return find_string_method(call.name.text())(call);
}

Value trim(Call& call) {
  call.self = to_string(call.heap, call.self);
  return find_string_method("strip")(call);
}

Value replace(Call& call) {
  const auto [old_text, new_text, count] = call.bind("old", "new", "count");
  call.positional = {to_string(call.heap, call.required(old_text)), to_string(call.heap, call.required(new_text)),
                     count.value_or(Value::none())};
  call.named.clear();
  return as_string_method(call);
}

// Unlike str.title, this starts a word only after white space, a hyphen or an opening bracket.
Value title(Call& call) {
  call.bind();
  Writer out(call.heap);
  bool starts_word = true;
  for (const Value& character : iterate(call.heap, to_string(call.heap, call.self))) {
    const char32_t code = character_at(character.text(), 0).code;
    out.write(to_utf8(starts_word ? to_upper(code) : to_lower(code)), character.first_origin());
    starts_word = is_space(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  }
  return out.value();
}

Value string(Call& call) {
  call.bind();
  return to_string(call.heap, call.self);
}

Value safe(Call& call) {
  Value markup = string(call);
  markup.is_markup = true;
  return markup;
}

Value escape(Call& call) {
  call.bind();
  return to_markup(call.heap, call.self);
}

Value or_default(Call& call) {
  const auto [fallback, if_false] = call.bind("default_value", "boolean");
  if (!call.self.is(Kind::undefined) && (!is_set(if_false) || is_true(call.self))) return call.self;
  return fallback ? *fallback : call.heap.text("");
}

// An indent is a string, or a number of spaces.
Value indentation(const Call& call, const Value& width) {
  if (width.is(Kind::string)) return width;
  return apply(call.heap, Operator::multiply, call.heap.text(" "), Value::of_integer(call.integer(width, 0)));
}

Value indent(Call& call) {
  const auto [width, first, blank] = call.bind("width", "first", "blank");
  const Value margin = indentation(call, width.value_or(Value::of_integer(4)));
  const Value text = apply(call.heap, Operator::concatenate, call.string(call.self), call.heap.text("\n"));
  const Value lines = call_string_method(call.heap, text, "splitlines");
  Writer out(call.heap);
  for (size_t at = 0; at < lines.size; ++at) {
    const Value& line = lines.items()[at];
    if (at > 0) out.write("\n");
    if (at == 0 ? is_set(first) : line.size > 0 || is_set(blank)) out.write(margin);
    out.write(line);
  }
  return out.value();
}

Value format(Call& call) {
  if (!call.named.empty()) refuse("'format' with named values is not supported");
  return format_with_percent(call.heap, to_string(call.heap, call.self), call.positional);
}

// The parameters are those of transformers' filter, not Jinja's.
Value tojson(Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{is_set(ensure_ascii), is_set(sort_keys)};
  if (is_given(width)) {
    style.indent = indentation(call, *width).text();
    style.item_separator = ",";
  }
  if (is_given(separators)) {
    const std::vector<Value> pair = iterate(call.heap, *separators);
    if (pair.size() != 2) refuse("'tojson' needs two separators");
    style.item_separator = call.string(pair[0]).text();
    style.key_separator = call.string(pair[1]).text();
  }
  return to_json(call.heap, call.self, style);
}

template <class Number>
std::optional<Number> parse_number(Heap& heap, const Value& value) {
  if (!value.is(Kind::string)) return std::nullopt;
  heap.scan(value.size);
  std::string_view text = trim_end(trim_start(value.text()));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// A number read from a text is traced to it, if it prints as that text.
Value read_from(const Call& call, const Value& number) {
  if (!call.self.is(Kind::string)) return number;
  const Value digits = call.self.substring(trim_end(trim_start(call.self.text())));
  const Value printed = to_string(call.heap, number);
  return printed.text() == digits.text() ? number.with_origin(digits.first_origin()) : number;
}

std::optional<double> to_real(const Call& call) {
  if (call.self.is(Kind::undefined) || call.self.is(Kind::huge_integer)) refuse_type(call.name.text(), call.self);
  return call.self.is_number() ? call.self.number() : parse_number<double>(call.heap, call.self);
}

Value to_float(Call& call) {
  const auto [fallback] = call.bind("default");
  const std::optional<double> number = to_real(call);
  return number ? read_from(call, Value::of_real(*number)) : fallback.value_or(Value::of_real(0));
}

Value to_int(Call& call) {
  const auto [fallback] = call.bind("default");
  if (call.self.is_integral()) return call.self.as(Kind::integer);
  if (const auto exact = parse_number<int64_t>(call.heap, call.self)) return read_from(call, Value::of_integer(*exact));
  const std::optional<double> number = to_real(call);
  if (!number || !std::isfinite(*number)) return fallback.value_or(Value::of_integer(0));
  if (std::abs(*number) >= 0x1p63) refuse("integers beyond 64 bits are not supported");
  return Value::of_integer(static_cast<int64_t>(*number));
}

Value absolute(Call& call) {
  call.bind();
  if (!call.self.is_number()) refuse_type("abs", call.self);
  return apply(call.heap, Operator::multiply, call.self, Value::of_integer(std::signbit(call.self.number()) ? -1 : 1));
}

}  // namespace

Builtin find_filter(std::string_view name) {
  static constexpr NamedBuiltin filters[] = {{"trim", trim},
                                             {"upper", as_string_method},
                                             {"lower", as_string_method},
                                             {"capitalize", as_string_method},
                                             {"title", title},
                                             {"replace", replace},
                                             {"string", string},
                                             {"safe", safe},
                                             {"escape", escape},
                                             {"e", escape},
                                             {"default", or_default},
                                             {"d", or_default},
                                             {"indent", indent},
                                             {"format", format},
                                             {"tojson", tojson},
                                             {"float", to_float},
                                             {"int", to_int},
                                             {"abs", absolute}};
  const Builtin found = find_builtin(filters, name);
  return found != nullptr ? found : find_sequence_filter(name);
}

}  // namespace longhaul::text::jinja

#include <charconv>

#include "longhaul/base/error.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

// The object's text, counted as read once.
std::string_view scan(const Call& call) {
  call.heap.scan(call.self.size);
  return call.self.text();
}

template <bool AtStart, bool AtEnd>
Value strip(Call& call) {
  const auto [characters] = call.bind("chars");
  const auto is_stripped = [&](std::string_view character) {
    call.heap.step();
    if (!is_given(characters)) return is_space(character_at(character, 0).code);
    call.heap.scan(call.string(characters).size);
    return characters->text().find(character) != npos;
  };
  std::string_view text = call.self.text();
  while (AtStart && !text.empty()) {
    const size_t size = character_at(text, 0).size;
    if (!is_stripped(text.substr(0, size))) break;
    text.remove_prefix(size);
  }
  while (AtEnd && !text.empty()) {
    const size_t size = character_before(text, text.size()).size;
    if (!is_stripped(text.substr(text.size() - size))) break;
    text.remove_suffix(size);
  }
  return call.self.substring(text);
}

// The object between the optional `start` and `end` arguments.
Value window(const Call& call, const Argument& start, const Argument& end) {
  if (!start && !end) return call.self;
  const Value none = Value::none();
  return get_slice(call.heap, call.self, start.value_or(none), end.value_or(none), none);
}

template <bool AtStart>
Value has_affix(Call& call) {
  const auto [affix, start, end] = call.bind("affix", "start", "end");
  const std::string_view text = window(call, start, end).text();
  const auto matches = [&](const Value& candidate) {
    const std::string_view part = call.string(candidate).text();
    call.heap.step(1 + part.size() / 8);
    return AtStart ? text.starts_with(part) : text.ends_with(part);
  };
  return Value::of_bool(call.required(affix).is(Kind::tuple) ? std::ranges::any_of(affix->items(), matches)
                                                             : matches(*affix));
}

template <bool AtStart>
Value remove_affix(Call& call) {
  const size_t size = call.string(call.bind("affix")[0]).size;
  if (!is_true(has_affix<AtStart>(call))) return call.self;
  return AtStart ? call.self.substring(size, call.self.size) : call.self.substring(0, call.self.size - size);
}

// The last place of `part`. Its worst case is the product of the sizes, so each comparison is counted.
size_t find_last(Heap& heap, std::string_view text, std::string_view part) {
  for (size_t end = text.size() + 1; end-- > part.size();) {
    if (!part.empty() && text[end - 1] != part.back()) continue;
    heap.step(1 + part.size() / 64);
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return npos;
}

template <bool FromStart>
Value find(Call& call) {
  const auto [wanted, start, end] = call.bind("sub", "start", "end");
  const Value within = window(call, start, end);
  const std::string_view part = call.string(wanted).text();
  const size_t at = FromStart ? find_text(within.text(), part) : find_last(call.heap, within.text(), part);
  const std::string_view text = scan(call);
  if (at == npos) return Value::of_integer(-1);
  return Value::of_integer(static_cast<int64_t>(count_characters(text.substr(0, within.begin - call.self.begin + at))));
}

Value index_in_text(Call& call) {
  const Value found = find<true>(call);
  if (found.integer < 0) refuse("'index' did not find the text");
  return found;
}

// Takes the first or last word off `text`, which starts or ends with one.
std::string_view take_word(std::string_view& text, bool from_start) {
  size_t size = 0;
  while (size < text.size()) {
    const Character next = from_start ? character_at(text, size) : character_before(text, text.size() - size);
    if (is_space(next.code)) break;
    size += next.size;
  }
  const std::string_view word = text.substr(from_start ? 0 : text.size() - size, size);
  text = from_start ? trim_start(text.substr(size)) : trim_end(text.substr(0, text.size() - size));
  return word;
}

// A negative `cuts` means no limit. An empty separator splits at runs of white space.
std::vector<Value> cut(const Call& call, std::string_view separator, int64_t cuts, bool from_start) {
  std::string_view text = scan(call);
  if (separator.empty()) text = from_start ? trim_start(text) : trim_end(text);
  std::vector<Value> parts;
  for (; cuts != 0 && !text.empty(); cuts -= cuts > 0 ? 1 : 0) {
    call.heap.reserve(sizeof(Value));
    if (separator.empty()) {
      parts.push_back(call.self.substring(take_word(text, from_start)));
      continue;
    }
    const size_t at = from_start ? find_text(text, separator) : find_last(call.heap, text, separator);
    if (at == npos) break;
    const std::string_view before = text.substr(0, at), after = text.substr(at + separator.size());
    parts.push_back(call.self.substring(from_start ? before : after));
    text = from_start ? after : before;
  }
  if (!separator.empty() || !text.empty()) parts.push_back(call.self.substring(text));
  if (!from_start) std::ranges::reverse(parts);
  return parts;
}

template <bool FromStart>
Value split(Call& call) {
  const auto [separator, cuts] = call.bind("sep", "maxsplit");
  if (is_given(separator) && call.string(separator).size == 0) refuse("cannot split at an empty separator");
  return call.heap.sequence(Kind::list,
                            cut(call, is_given(separator) ? separator->text() : "", call.integer(cuts, -1), FromStart));
}

Value splitlines(Call& call) {
  const bool keeps_ends = is_set(call.bind("keepends")[0]);
  const std::string_view text = scan(call);
  std::vector<Value> lines;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    const size_t end = at;
    at += text.substr(at).starts_with("\r\n") ? 2 : character.size;
    if (!is_line_break(character.code)) continue;
    call.heap.reserve(sizeof(Value));
    lines.push_back(call.self.substring(start, keeps_ends ? at : end));
    start = at;
  }
  if (start < text.size()) lines.push_back(call.self.substring(start, text.size()));
  return call.heap.sequence(Kind::list, std::move(lines));
}

Value count_in_text(Call& call) {
  const std::string_view part = call.string(call.bind("sub")[0]).text();
  const size_t found = part.empty() ? length(call.heap, call.self) + 1 : cut(call, part, -1, true).size() - 1;
  return Value::of_integer(static_cast<int64_t>(found));
}

Value replace_in_text(Call& call) {
  const auto [old_text, new_text, limit] = call.bind("old", "new", "count");
  const Value replacement = call.string(new_text);
  int64_t remaining = call.integer(limit, -1);
  if (call.string(old_text).size > 0) {
    return join_texts(call.heap, cut(call, old_text->text(), remaining, true), replacement);
  }
  Writer out(call.heap);
  for (const Value& character : iterate(call.heap, call.self)) {
    if (remaining != 0) out.write(replacement);
    if (remaining > 0) --remaining;
    out.write(character);
  }
  if (remaining != 0) out.write(replacement);
  return out.value();
}

Value join_method(Call& call) {
  const std::vector<Value> items = iterate(call.heap, call.required(call.bind("iterable")[0]));
  for (const Value& item : items) call.string(item);
  return join_texts(call.heap, items, call.self);
}

// `is_upper` chooses the case from the character before, which is 0 at the start.
Value change_case(Call& call, bool (*is_upper)(char32_t before)) {
  call.bind();
  Writer out(call.heap);
  char32_t before = 0;
  call.self.for_each_run([&](size_t from, size_t to, Origin origin) {
    for (size_t at = from; at < to;) {
      const Character character = character_at(call.self.text(), at);
      out.write(to_utf8(is_upper(before) ? to_upper(character.code) : to_lower(character.code)),
                origin.after(at - from));
      before = std::max<char32_t>(character.code, 1);
      at += character.size;
    }
  });
  return out.value();
}

Value upper(Call& call) {
  return change_case(call, [](char32_t) { return true; });
}

Value lower(Call& call) {
  return change_case(call, [](char32_t) { return false; });
}

Value capitalize(Call& call) {
  return change_case(call, [](char32_t before) { return before == 0; });
}

Value title_method(Call& call) {
  return change_case(call, [](char32_t before) { return !is_cased(before); });
}

Value is_blank(Call& call) {
  call.bind();
  return Value::of_bool(call.self.size > 0 && trim_start(scan(call)).empty());
}

Value format_field(const Call& call, std::string_view field, size_t& next_index) {
  size_t at = field.empty() ? next_index++ : npos;
  const bool is_index =
      std::from_chars(field.data(), field.data() + field.size(), at).ptr == field.data() + field.size();
  if (is_index && at < call.positional.size()) return call.positional[at];
  for (const NamedValue& argument : call.named) {
    if (argument.name.text() == field) return argument.value;
  }
  refuse("'format' has no value for {", field, "}; conversions and format specifications are not supported");
}

Value format_method(Call& call) {
  const std::string_view text = scan(call);
  Writer out(call.heap);
  size_t written = 0, next_index = 0;
  for (size_t at = 0; (at = text.find_first_of("{}", written)) != npos;) {
    const bool is_doubled = at + 1 < text.size() && text[at + 1] == text[at];
    out.write(call.self.substring(written, is_doubled ? at + 1 : at));
    const size_t close = is_doubled ? at + 1 : text.find('}', at);
    if (close == at || close == npos) refuse("'format' found a brace without its partner");
    if (!is_doubled)
      out.write(to_string(call.heap, format_field(call, text.substr(at + 1, close - at - 1), next_index)));
    written = close + 1;
  }
  out.write(call.self.substring(written, text.size()));
  return out.value();
}

}  // namespace

Builtin find_string_method(std::string_view name) {
  static constexpr NamedBuiltin methods[] = {{"strip", strip<true, true>},
                                             {"lstrip", strip<true, false>},
                                             {"rstrip", strip<false, true>},
                                             {"startswith", has_affix<true>},
                                             {"endswith", has_affix<false>},
                                             {"split", split<true>},
                                             {"rsplit", split<false>},
                                             {"splitlines", splitlines},
                                             {"removeprefix", remove_affix<true>},
                                             {"removesuffix", remove_affix<false>},
                                             {"find", find<true>},
                                             {"rfind", find<false>},
                                             {"index", index_in_text},
                                             {"count", count_in_text},
                                             {"replace", replace_in_text},
                                             {"join", join_method},
                                             {"upper", upper},
                                             {"lower", lower},
                                             {"capitalize", capitalize},
                                             {"title", title_method},
                                             {"isspace", is_blank},
                                             {"format", format_method}};
  return find_builtin(methods, name);
}

Value call_string_method(Heap& heap, const Value& string, std::string_view name) {
  Call call{heap, {}, string};
  return find_string_method(name)(call);
}

Value join_texts(Heap& heap, std::span<const Value> items, const Value& separator) {
  Writer out(heap);
  for (size_t at = 0; at < items.size(); ++at) {
    if (at > 0) out.write(separator);
    out.write(to_string(heap, items[at]));
  }
  return out.value();
}

Value format_with_percent(Heap& heap, const Value& format, std::span<const Value> values) {
  const std::string_view text = format.text();
  Writer out(heap);
  size_t written = 0, used = 0;
  for (size_t at = 0; (at = text.find('%', written)) != npos; written = at + 2) {
    const std::string_view conversion = text.substr(at, 2);
    out.write(format.substring(written, conversion == "%%" ? at + 1 : at));
    if (conversion == "%%") continue;
    if (used == values.size()) refuse("'%' has too few values for its format");
    const Value& value = values[used++];
    if (conversion != "%s" && conversion != "%r" && !(conversion == "%d" && value.is(Kind::integer))) {
      refuse("the format '", conversion, "' is not supported for ", type_name(value));
    }
    out.write(conversion == "%r" ? to_repr(heap, value) : to_string(heap, value));
  }
  if (used < values.size()) refuse("'%' has too many values for its format");
  out.write(format.substring(written, text.size()));
  return out.value();
}

}  // namespace longhaul::text::jinja

#include <charconv>

#include "longhaul/base/error.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace longhaul::text::jinja {
namespace {

// An `attribute` argument is a path like "function.name", in which a number is an index.
Value follow(Heap& heap, Value item, const Argument& path) {
  if (!is_given(path)) return item;
  if (!path->is(Kind::string)) return get_item(heap, item, *path);
  for (size_t from = 0; from <= path->size;) {
    heap.step();
    const size_t to = std::min<size_t>(path->text().find('.', from), path->size);
    const Value part = path->substring(from, to);
    const char* const begin = part.text().data();
    uint32_t index = 0;
    const bool is_index = part.size > 0 && std::from_chars(begin, begin + part.size, index).ptr == begin + part.size;
    item = get_item(heap, item, is_index ? Value::of_integer(index) : part);
    from = to + 1;
  }
  return item;
}

struct Keyed {
  Value key, item;
};

std::vector<Keyed> with_keys(const Call& call, const Argument& path, const Argument& case_sensitive) {
  std::vector<Keyed> keyed;
  for (const Value& item : iterate(call.heap, call.self)) {
    const Value key = follow(call.heap, item, path);
    const bool folds = key.is(Kind::string) && !is_set(case_sensitive);
    keyed.push_back({folds ? call_string_method(call.heap, key, "lower") : key, item});
  }
  return keyed;
}

Value sorted(Heap& heap, std::vector<Keyed> keyed, bool descending) {
  std::ranges::stable_sort(keyed, [&](const Keyed& a, const Keyed& b) {
    return descending ? less(heap, b.key, a.key) : less(heap, a.key, b.key);
  });
  std::vector<Value> items(keyed.size());
  std::ranges::transform(keyed, items.begin(), &Keyed::item);
  return heap.sequence(Kind::list, std::move(items));
}

Value sort(Call& call) {
  const auto [descending, case_sensitive, path] = call.bind("reverse", "case_sensitive", "attribute");
  if (path && path->is(Kind::string) && path->text().find(',') != std::string_view::npos) {
    refuse("'sort' by several attributes is not supported");
  }
  std::vector<Keyed> keyed = with_keys(call, path, case_sensitive);
  // Jinja compares lists of keys, so equal keys need no order of their own.
  for (Keyed& entry : keyed) entry.key = call.heap.sequence(Kind::list, {entry.key});
  return sorted(call.heap, std::move(keyed), is_set(descending));
}

Value dictsort(Call& call) {
  const auto [case_sensitive, by, descending] = call.bind("case_sensitive", "by", "reverse");
  if (!call.self.is(Kind::dict)) refuse_type("dictsort", call.self);
  const std::string_view part = by ? call.string(by).text() : "key";
  if (part != "key" && part != "value") refuse("'dictsort' sorts by 'key' or by 'value'");
  call.self = call.heap.sequence(Kind::list, key_value_pairs(call.heap, call.self));
  return sorted(call.heap, with_keys(call, Value::of_integer(part == "key" ? 0 : 1), case_sensitive),
                is_set(descending));
}

Value unique(Call& call) {
  const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
  const Value seen = call.heap.sequence(Kind::dict);
  std::vector<Value> items;
  for (const Keyed& entry : with_keys(call, path, case_sensitive)) {
    if (find_key(call.heap, seen, entry.key) == nullptr) items.push_back(entry.item);
    set_key(call.heap, seen, entry.key, entry.item);
  }
  return call.heap.sequence(Kind::generator, std::move(items));
}

template <bool Least>
Value extreme(Call& call) {
  const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
  const Value ordered = sorted(call.heap, with_keys(call, path, case_sensitive), !Least);
  return ordered.size == 0 ? Value() : ordered.items()[0];
}

Value sum(Call& call) {
  const auto [path, start] = call.bind("attribute", "start");
  Value total = start.value_or(Value::of_integer(0));
  for (const Value& item : iterate(call.heap, call.self)) {
    total = apply(call.heap, Operator::add, total, follow(call.heap, item, path));
  }
  return total;
}

Value count_filter(Call& call) {
  call.bind();
  return Value::of_integer(static_cast<int64_t>(length(call.heap, call.self)));
}

Value list(Call& call) {
  call.bind();
  return call.heap.sequence(Kind::list, iterate(call.heap, call.self));
}

Value first(Call& call) {
  if (!call.self.is(Kind::generator)) {
    return get_item(call.heap, call.self.is_indexed() ? call.self : list(call), Value::of_integer(0));
  }
  size_t& consumed = call.self.list->consumed;
  return consumed < call.self.size ? call.self.items()[consumed++] : Value();
}

Value last(Call& call) {
  if (call.self.is(Kind::generator)) refuse_type("last", call.self);
  return get_item(call.heap, call.self.is_indexed() ? call.self : list(call), Value::of_integer(-1));
}

Value reverse(Call& call) {
  const Value reversed = list(call);
  std::ranges::reverse(reversed.list->items);
  if (call.self.is(Kind::string)) return join_texts(call.heap, reversed.items(), call.heap.text(""));
  return call.self.is(Kind::generator) ? reversed : reversed.as(Kind::generator);
}

Value items_filter(Call& call) {
  call.bind();
  if (call.self.is(Kind::undefined)) return call.heap.sequence(Kind::generator);
  if (!call.self.is(Kind::dict)) refuse_type("items", call.self);
  return call.heap.sequence(Kind::generator, key_value_pairs(call.heap, call.self));
}

Value join(Call& call) {
  const auto [separator, path] = call.bind("d", "attribute");
  std::vector<Value> parts = iterate(call.heap, call.self);
  for (Value& part : parts) part = follow(call.heap, part, path);
  return join_texts(call.heap, parts, to_string(call.heap, separator.value_or(Value())));
}

// `map` and the selecting filters take any false value, none included, as empty.
std::vector<Value> items_if_true(const Call& call) {
  return is_true(call.self) ? iterate(call.heap, call.self) : std::vector<Value>();
}

// Runs, on `item`, the filter or test named by the argument at `at`, with the arguments that follow it.
Value forward(const Call& call, size_t at, const char* what, Builtin (*find)(std::string_view), const Value& item) {
  const Value name = call.string(call.positional[at]);
  const Builtin builtin = find(name.text());
  if (builtin == nullptr) refuse_unsupported(what, name.text());
  if (call.positional.size() > max_syntax_depth) refuse("'", call.name.text(), "' has too many arguments");
  const auto rest = std::span(call.positional).subspan(at + 1);
  Call inner{call.heap, name, item, {rest.begin(), rest.end()}, call.named};
  return builtin(inner);
}

Value map(Call& call) {
  std::vector<Value> mapped = items_if_true(call);
  if (call.positional.empty()) {
    const auto [path, fallback] = call.bind("attribute", "default");
    for (Value& item : mapped) {
      item = follow(call.heap, item, call.required(path));
      if (item.is(Kind::undefined) && is_given(fallback)) item = *fallback;
    }
  } else {
    for (Value& item : mapped) item = forward(call, 0, "filter", find_filter, item);
  }
  return call.heap.sequence(Kind::generator, std::move(mapped));
}

template <bool Keeps, bool ByAttribute>
Value choose(Call& call) {
  const size_t test_at = ByAttribute ? 1 : 0;
  if (ByAttribute && call.positional.empty()) refuse("'", call.name.text(), "' needs an attribute");
  std::vector<Value> chosen;
  for (const Value& item : items_if_true(call)) {
    Value verdict = ByAttribute ? follow(call.heap, item, call.positional[0]) : item;
    if (test_at < call.positional.size()) verdict = forward(call, test_at, "test", find_test, verdict);
    if (is_true(verdict) == Keeps) chosen.push_back(item);
  }
  return call.heap.sequence(Kind::generator, std::move(chosen));
}

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  static constexpr NamedBuiltin filters[] = {{"length", count_filter},
                                             {"count", count_filter},
                                             {"list", list},
                                             {"first", first},
                                             {"last", last},
                                             {"reverse", reverse},
                                             {"items", items_filter},
                                             {"join", join},
                                             {"sort", sort},
                                             {"dictsort", dictsort},
                                             {"unique", unique},
                                             {"min", extreme<true>},
                                             {"max", extreme<false>},
                                             {"sum", sum},
                                             {"map", map},
                                             {"select", choose<true, false>},
                                             {"reject", choose<false, false>},
                                             {"selectattr", choose<true, true>},
                                             {"rejectattr", choose<false, true>}};
  return find_builtin(filters, name);
}

}  // namespace longhaul::text::jinja

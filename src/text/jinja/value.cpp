#include "text/jinja/value.hpp"

#include "longhaul/base/error.hpp"

#include "text/jinja/limits.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text::jinja {
namespace {

bool equal_within(Heap& heap, const Value& a, const Value& b, int& depth);

bool equal_dicts(Heap& heap, const Value& a, const Value& b, int& depth) {
  const std::vector<Value>& entries = a.list->items;
  if (entries.size() != b.list->items.size()) return false;
  for (size_t at = 0; at < entries.size(); at += 2) {
    const Value* other = find_key(heap, b, entries[at]);
    if (other == nullptr || !equal_within(heap, entries[at + 1], *other, depth)) return false;
  }
  return true;
}

bool equal_within(Heap& heap, const Value& a, const Value& b, int& depth) {
  heap.step();
  if (a.is_integral() && b.is_integral()) return a.integer == b.integer;
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind != b.kind) return false;
  const Nesting nesting(depth, max_value_depth, "values");
  switch (a.kind) {
    case Kind::undefined:
    case Kind::none:
      return true;
    case Kind::string:
    case Kind::huge_integer:
    case Kind::function:
      heap.scan(a.size == b.size ? a.size : 0);
      return a.text() == b.text();
    case Kind::list:
    case Kind::tuple:
    case Kind::view:
      return std::ranges::equal(a.items(), b.items(),
                                [&](const Value& x, const Value& y) { return equal_within(heap, x, y, depth); });
    case Kind::dict:
      return a.list == b.list || equal_dicts(heap, a, b, depth);
    case Kind::macro:
      return a.macro == b.macro;
    default:
      return a.list == b.list;
  }
}

template <class Matches>
Value* find_entry(Heap& heap, const Value& dict, Matches matches) {
  std::vector<Value>& entries = dict.list->items;
  heap.scan(entries.size());
  for (size_t at = 0; at < entries.size(); at += 2) {
    if (matches(entries[at])) return &entries[at + 1];
  }
  return nullptr;
}

Value* find_text_entry(Heap& heap, const Value& dict, std::string_view key) {
  return find_entry(heap, dict, [&](const Value& other) {
    if (!other.is(Kind::string) || other.size != key.size()) return false;
    heap.scan(key.size() / 8);
    return other.text() == key;
  });
}

Value* find_any_entry(Heap& heap, const Value& dict, const Value& key) {
  if (key.is(Kind::string)) return find_text_entry(heap, dict, key.text());
  return find_entry(heap, dict, [&](const Value& other) { return equal(heap, key, other); });
}

Value of_kind(Kind kind) {
  Value value;
  value.kind = kind;
  return value;
}

}  // namespace

Value Value::none() { return of_kind(Kind::none); }

Value Value::of_bool(bool value) { return of_integer(value ? 1 : 0).as(Kind::boolean); }

Value Value::of_integer(int64_t value) {
  Value result = of_kind(Kind::integer);
  result.integer = value;
  return result;
}

Value Value::of_real(double value) {
  Value result = of_kind(Kind::real);
  result.real = value;
  return result;
}

Value Value::of_text(Buffer& buffer) {
  Value result = of_kind(Kind::string);
  result.buffer = &buffer;
  result.size = buffer.bytes.size();
  return result;
}

Value Value::undefined(const Value& name) { return name.is(Kind::string) ? name.as(Kind::undefined) : Value(); }

Value Value::as(Kind other) const {
  Value result = *this;
  result.kind = other;
  return result;
}

Value Value::substring(size_t from, size_t to) const {
  Value result = *this;
  result.begin += from;
  result.size = to - from;
  return result;
}

Value Value::substring(std::string_view part_of_text) const {
  const size_t from = part_of_text.empty() ? 0 : part_of_text.data() - text().data();
  return substring(from, from + part_of_text.size());
}

size_t Value::first_run() const {
  const std::vector<Run>& runs = buffer->earlier_runs;
  return std::ranges::upper_bound(runs, begin, {}, &Run::end) - runs.begin();
}

Origin Value::first_origin() const { return buffer->origin_at(first_run(), begin); }

Value Value::with_origin(Origin origin) const {
  Value result = *this;
  result.begin = origin.place + 1;
  result.size = origin.source;
  return result;
}

Origin Value::number_origin() const {
  if (begin == 0) return {};
  return {.source = static_cast<int32_t>(size), .place = static_cast<int32_t>(begin - 1)};
}

Buffer& Heap::buffer() {
  reserve(sizeof(Buffer));
  Buffer& buffer = buffers_.emplace_back();
  buffer.shared = false;
  return buffer;
}

Value Heap::text(std::string_view bytes, Origin origin) {
  Writer writer(*this);
  writer.write(bytes, origin);
  return writer.value();
}

Value Heap::sequence(Kind kind, std::vector<Value> items) {
  reserve(sizeof(List) + items.size() * sizeof(Value));
  Value result = of_kind(kind);
  result.size = items.size();
  result.list = &lists_.emplace_back(List{std::move(items)});
  return result;
}

void Heap::step(size_t count) {
  steps_ += count;
  if (steps_ > step_limit_) {
    refuse("rendering takes more than the limit of ", with_commas(static_cast<int64_t>(step_limit_)), " steps");
  }
}

void Heap::reserve(size_t bytes) {
  if (bytes > max_heap_bytes - bytes_) refuse("rendering needs more than the limit of ", format_bytes(max_heap_bytes));
  bytes_ += bytes;
}

Writer::Writer(Heap& heap) : heap_(heap), buffer_(&heap.buffer()) {}

Writer::Writer(Heap& heap, const Value& start) : heap_(heap), buffer_(start.buffer), begin_(start.begin) {
  if (!buffer_->shared && start.begin + start.size == buffer_->bytes.size()) return;
  buffer_ = &heap.buffer();
  begin_ = 0;
  write(start);
}

void Writer::write(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  if (buffer_->bytes.size() + bytes.size() > max_text_bytes) {
    refuse("the text is longer than the limit of ", format_bytes(max_text_bytes));
  }
  heap_.step(1 + bytes.size() / 64);
  heap_.reserve(bytes.size());
  if (buffer_->bytes.empty()) {
    buffer_->last_origin = origin;
  } else if (origin != buffer_->origin_at(buffer_->earlier_runs.size(), buffer_->bytes.size())) {
    heap_.reserve(sizeof(Run));
    buffer_->earlier_runs.push_back({buffer_->bytes.size(), buffer_->last_origin});
    buffer_->last_origin = origin;
  }
  buffer_->bytes.append(bytes);
}

void Writer::write(const Value& string, int32_t turn) {
  string.for_each_run([&](size_t from, size_t to, Origin origin) {
    if (turn != Origin::nobody) origin.turn = turn;
    write(string.text().substr(from, to - from), origin);
  });
}

void Writer::write_for(std::string_view spelling, Origin origin, size_t size) {
  write(spelling.substr(0, size), origin);
  write(spelling.substr(size), {.turn = origin.turn, .source = origin.source});
}

Value Writer::value() const { return Value::of_text(*buffer_).substring(begin_, buffer_->bytes.size()); }

const char* type_name(const Value& value) {
  static constexpr const char* names[] = {"an undefined value",
                                          "none",
                                          "a boolean",
                                          "an integer",
                                          "an integer beyond 64 bits",
                                          "a float",
                                          "a string",
                                          "a list",
                                          "a tuple",
                                          "a dictionary view",
                                          "a generator",
                                          "a dictionary",
                                          "a namespace",
                                          "a loop",
                                          "a macro",
                                          "a function",
                                          "a method"};
  return names[static_cast<size_t>(value.kind)];
}

void require_defined(const Value& value) {
  if (!value.is(Kind::undefined)) return;
  if (value.size == 0) refuse("a value is undefined");
  refuse("'", value.text(), "' is undefined");
}

void refuse_type(std::string_view what, const Value& value) {
  require_defined(value);
  refuse("'", what, "' cannot take ", type_name(value));
}

bool is_true(const Value& value) {
  if (value.is_number()) return value.number() != 0;
  if (value.is(Kind::string) || value.is_indexed() || value.is(Kind::view)) return value.size > 0;
  if (value.is(Kind::dict)) return !value.list->items.empty();
  return !value.is(Kind::undefined) && !value.is(Kind::none);
}

bool equal(Heap& heap, const Value& a, const Value& b) {
  int depth = 0;
  return equal_within(heap, a, b, depth);
}

bool less(Heap& heap, const Value& a, const Value& b) {
  Value left = a, right = b;
  while (left.is_indexed() && left.kind == right.kind) {
    const auto xs = left.items(), ys = right.items();
    const auto [x, y] =
        std::ranges::mismatch(xs, ys, [&](const Value& p, const Value& q) { return equal(heap, p, q); });
    if (x == xs.end() || y == ys.end()) return xs.size() < ys.size();
    left = *x;
    right = *y;
  }
  heap.step();
  if (left.is_integral() && right.is_integral()) return left.integer < right.integer;
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is(Kind::string) && right.is(Kind::string)) {
    heap.scan(std::min(left.size, right.size));
    return left.text() < right.text();
  }
  require_defined(left);
  require_defined(right);
  refuse("cannot compare ", type_name(left), " with ", type_name(right));
}

bool is_iterable(const Value& value) {
  return value.is_indexed() || value.is(Kind::undefined) || value.is(Kind::string) || value.is(Kind::view) ||
         value.is(Kind::generator) || value.is(Kind::dict);
}

std::vector<Value> iterate(Heap& heap, const Value& value) {
  if (!is_iterable(value)) refuse("cannot loop over ", type_name(value));
  std::vector<Value> items;
  if (value.is(Kind::string)) {
    heap.step(value.size);
    heap.reserve(value.size * sizeof(Value));
    for (size_t at = 0; at < value.size; at += items.back().size) {
      items.push_back(value.substring(at, at + character_at(value.text(), at).size));
    }
  } else if (value.is(Kind::dict)) {
    for (size_t at = 0; at < value.list->items.size(); at += 2) items.push_back(value.list->items[at]);
  } else if (!value.is(Kind::undefined)) {
    const auto unread = value.items().subspan(value.list->consumed);
    items.assign(unread.begin(), unread.end());
    if (value.is(Kind::generator)) value.list->consumed = value.size;
  }
  heap.step(items.size());
  return items;
}

size_t length(Heap& heap, const Value& value) {
  if (value.is(Kind::undefined)) return 0;
  if (value.is(Kind::dict)) return value.list->items.size() / 2;
  if (value.is_indexed() || value.is(Kind::view) || value.is(Kind::loop)) return value.size;
  if (!value.is(Kind::string)) refuse(type_name(value), " has no length");
  heap.scan(value.size);
  return count_characters(value.text());
}

const Value* find_key(Heap& heap, const Value& dict, const Value& key) { return find_any_entry(heap, dict, key); }

const Value* find_key(Heap& heap, const Value& dict, std::string_view key) { return find_text_entry(heap, dict, key); }

void set_key(Heap& heap, const Value& dict, const Value& key, const Value& value) {
  if (key.is(Kind::list) || key.is(Kind::dict)) refuse(type_name(key), " cannot be a key");
  if (Value* entry = find_any_entry(heap, dict, key)) {
    *entry = value;
    return;
  }
  heap.reserve(2 * sizeof(Value));
  dict.list->items.insert(dict.list->items.end(), {key, value});
}

std::vector<Value> key_value_pairs(Heap& heap, const Value& dict) {
  std::vector<Value> pairs;
  const std::vector<Value>& entries = dict.list->items;
  pairs.reserve(entries.size() / 2);
  for (size_t at = 0; at < entries.size(); at += 2) {
    pairs.push_back(heap.sequence(Kind::tuple, {entries[at], entries[at + 1]}));
  }
  return pairs;
}

}  // namespace longhaul::text::jinja

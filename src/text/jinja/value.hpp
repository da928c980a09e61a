#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/limits.hpp"

// A template's values. They are plain handles into a Heap, or into the template for its literals, so threads that
// share a template share no reference counts.
namespace longhaul::text::jinja {

// Where a stretch of text came from.
struct Origin {
  static constexpr int32_t nobody = -1, tools = -2;

  int32_t turn = nobody;    // the message that the template was writing out
  int32_t source = nobody;  // the message whose text this is, or `tools`; `nobody` for the template's own text
  int32_t place = nobody;   // of the stretch's first byte among all the strings of the conversation

  Origin after(size_t bytes) const {
    return {turn, source, place == nobody ? nobody : place + static_cast<int32_t>(bytes)};
  }

  bool operator==(const Origin&) const = default;
};

struct Run {
  size_t end;
  Origin origin;
};

// Text with its origins. It only ever grows, so a string that views part of it never changes.
struct Buffer {
  std::string bytes;
  std::vector<Run> earlier_runs;
  Origin last_origin;  // of the bytes after the earlier runs
  bool shared = true;  // between threads, and so never extended

  size_t run_begin(size_t index) const { return index == 0 ? 0 : earlier_runs[index - 1].end; }
  Origin origin_at(size_t run, size_t byte) const {
    return (run < earlier_runs.size() ? earlier_runs[run].origin : last_origin).after(byte - run_begin(run));
  }
};

enum class Kind : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  huge_integer,  // from JSON, beyond 64 bits: kept as its digits, to be printed
  real,
  string,
  list,
  tuple,
  view,       // of a dictionary's keys, values or items
  generator,  // what filters like `select` return: always true, and empty once read
  dict,
  space,  // a namespace()
  loop,
  macro,
  function,
  method
};

struct List;
struct Node;

struct Value {
  Kind kind = Kind::undefined;
  bool is_markup = false;  // a string marked `safe`
  // Strings: bytes of `buffer`. Sequences: the first `size` items. Loops: the position, and the length.
  // Macros: the index and the serial number of the scope that defined them. A conversation's numbers: their origin.
  uint32_t begin = 0, size = 0;
  union {
    Buffer* buffer = nullptr;  // also the name of an undefined value or a function
    int64_t integer;
    double real;
    List* list;  // dictionaries and namespaces alternate keys and values; a method is its object and its name
    const Node* macro;
  };

  static Value none();
  static Value of_bool(bool value);
  static Value of_integer(int64_t value);
  static Value of_real(double value);
  static Value of_text(Buffer& buffer);
  static Value undefined(const Value& name);

  bool is(Kind other) const { return kind == other; }
  bool is_integral() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return is_integral() || is(Kind::real); }
  bool is_indexed() const { return is(Kind::list) || is(Kind::tuple); }
  double number() const { return is(Kind::real) ? real : static_cast<double>(integer); }
  Value as(Kind other) const;

  // Both views last only until the next concatenation, which may extend their storage.
  std::string_view text() const { return size == 0 ? "" : std::string_view(buffer->bytes.data() + begin, size); }
  std::span<const Value> items() const;

  Value substring(size_t from, size_t to) const;
  Value substring(std::string_view part_of_text) const;
  Origin first_origin() const;

  // A number can have the origin of a text that it prints as.
  Value with_origin(Origin origin) const;
  Origin number_origin() const;

  // Calls visit(from, to, origin) for each stretch of a string.
  template <class Visit>
  void for_each_run(Visit visit) const {
    const std::vector<Run>& runs = buffer->earlier_runs;
    size_t index = first_run();
    for (size_t done = 0; done < size; ++index) {
      const size_t to = index >= runs.size() ? size : std::min<size_t>(size, runs[index].end - begin);
      visit(done, to, buffer->origin_at(index, begin + done));
      done = to;
    }
  }

 private:
  size_t first_run() const;
};

struct List {
  std::vector<Value> items;
  size_t consumed = 0;  // by reading a generator
};

inline std::span<const Value> Value::items() const { return {list->items.data(), size}; }

// Owns the values of one rendering, and counts its work and memory against the limits.
class Heap {
 public:
  explicit Heap(size_t step_limit = max_steps) : step_limit_(step_limit) {}

  Buffer& buffer();
  Value text(std::string_view bytes, Origin origin = {});
  Value sequence(Kind kind, std::vector<Value> items = {});

  void step(size_t count = 1);
  void scan(size_t bytes) { step(bytes / 8); }
  void reserve(size_t bytes);
  size_t steps() const { return steps_; }

 private:
  std::deque<Buffer> buffers_;
  std::deque<List> lists_;
  size_t step_limit_, steps_ = 0, bytes_ = 0;
};

// Builds a string, keeping the origin of every part.
class Writer {
 public:
  explicit Writer(Heap& heap);
  // Starts from `start`, in place where nothing follows it yet: a chain of concatenations takes linear time.
  Writer(Heap& heap, const Value& start);

  void write(std::string_view bytes, Origin origin = {});
  void write(const Value& string, int32_t turn = Origin::nobody);  // a turn replaces the string's own
  // Another spelling, such as an escape, of the `size` bytes at `origin`. It is no shorter than they are.
  void write_for(std::string_view spelling, Origin origin, size_t size);

  Heap& heap() const { return heap_; }
  Value value() const;

 private:
  Heap& heap_;
  Buffer* buffer_;
  size_t begin_ = 0;
};

const char* type_name(const Value& value);
void require_defined(const Value& value);
[[noreturn]] void refuse_type(std::string_view what, const Value& value);  // "<what> cannot take a <type>"

bool is_true(const Value& value);
bool equal(Heap& heap, const Value& a, const Value& b);
bool less(Heap& heap, const Value& a, const Value& b);
bool is_iterable(const Value& value);
std::vector<Value> iterate(Heap& heap, const Value& value);
size_t length(Heap& heap, const Value& value);

// For dictionaries and namespaces. The pointer is null for a missing key.
const Value* find_key(Heap& heap, const Value& dict, const Value& key);
const Value* find_key(Heap& heap, const Value& dict, std::string_view key);
void set_key(Heap& heap, const Value& dict, const Value& key, const Value& value);
std::vector<Value> key_value_pairs(Heap& heap, const Value& dict);

}  // namespace longhaul::text::jinja

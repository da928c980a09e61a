#include <ctime>

#include "longhaul/base/error.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"

// The global functions.
namespace longhaul::text::jinja {
namespace {

Value range(Call& call) {
  const auto [first, second, third] = call.bind("start", "stop", "step");
  int64_t next = second ? call.integer(first, 0) : 0;
  const int64_t stop = call.integer(call.required(second ? second : first), 0), step = call.integer(third, 1);
  if (step == 0) refuse("a range's step cannot be zero");
  std::vector<Value> numbers;
  while (step > 0 ? next < stop : next > stop) {
    if (numbers.size() == max_range) refuse("a range is longer than the limit of ", with_commas(max_range));
    numbers.push_back(Value::of_integer(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return call.heap.sequence(Kind::list, std::move(numbers));
}

Value dict(Call& call) {
  if (call.positional.size() > 1) refuse("'", call.name.text(), "' takes at most 1 argument without a name");
  const Value result = call.heap.sequence(Kind::dict);
  for (const Value& start : call.positional) {
    for (const Value& pair : start.is(Kind::dict) ? key_value_pairs(call.heap, start) : iterate(call.heap, start)) {
      if (!pair.is_indexed() || pair.size != 2) refuse("'", call.name.text(), "' needs pairs of a key and a value");
      set_key(call.heap, result, pair.items()[0], pair.items()[1]);
    }
  }
  for (const NamedValue& entry : call.named) set_key(call.heap, result, entry.name, entry.value);
  return result;
}

Value make_namespace(Call& call) { return dict(call).as(Kind::space); }

Value raise_exception(Call& call) { refuse(to_string(call.heap, call.required(call.bind("message")[0])).text()); }

// Always midnight on Friday 26 July 2024, so that data encodes the same on any day. Llama 3.1 fixes the same date.
Value strftime_now(Call& call) {
  const std::tm now{.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  const Value format = call.string(call.bind("format")[0]);
  const std::string_view text = format.text();
  Writer out(call.heap);
  size_t written = 0;
  for (size_t at = 0; (at = text.find('%', written)) != std::string_view::npos;) {
    out.write(format.substring(written, at));
    const std::string directive(text.substr(at, text.substr(at).starts_with("%-") ? 3 : 2));
    // The others depend on the machine's time zone, or differ between C and Python.
    if (std::string_view("aAbBCdDeFgGhHIjklmMnpRStTuUVwWyY%").find(directive.back()) == std::string_view::npos) {
      refuse_unsupported("date format", directive);
    }
    std::array<char, 32> field{};
    out.write({field.data(), std::strftime(field.data(), field.size(), directive.c_str(), &now)});
    written = at + directive.size();
  }
  out.write(format.substring(written, text.size()));
  return out.value();
}

Value lacking(Call& call) { refuse_unsupported("function", call.name.text()); }

}  // namespace

Builtin find_function(std::string_view name) {
  static constexpr NamedBuiltin functions[] = {{"range", range},
                                               {"dict", dict},
                                               {"namespace", make_namespace},
                                               {"raise_exception", raise_exception},
                                               {"strftime_now", strftime_now},
                                               {"cycler", lacking},
                                               {"joiner", lacking},
                                               {"lipsum", lacking}};
  return find_builtin(functions, name);
}

}  // namespace longhaul::text::jinja

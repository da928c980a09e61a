#include "text/jinja/printing.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/json.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text::jinja {
namespace {

// The shortest digits that read back exactly, with an exponent below 1e-4 and from 1e16.
std::string format_real(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value, format).ptr);
  return is_plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string hex_escape(char letter, char32_t code, unsigned digits) {
  std::string text = {'\\', letter};
  while (digits-- > 0) text += "0123456789abcdef"[(code >> (4 * digits)) & 15U];
  return text;
}

std::string python_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (is_printable(code)) return "";
  if (code < 0x100) return hex_escape('x', code, 2);
  return code < 0x10000 ? hex_escape('u', code, 4) : hex_escape('U', code, 8);
}

std::string ascii_json(char32_t code) {
  const std::string quoted = Json(to_utf8(code)).dump(-1, ' ', true);
  return quoted.substr(1, quoted.size() - 2);
}

std::string json_escape(char32_t code, bool ensure_ascii) {
  constexpr char32_t kDelete = 0x7F;
  static const auto common = [] {
    std::array<std::string, kDelete> escapes;
    for (char32_t at = 0; at < kDelete; ++at) {
      if (std::string escape = ascii_json(at); escape.size() > 1) escapes[at] = std::move(escape);
    }
    return escapes;
  }();
  if (code >= kDelete) return ensure_ascii ? ascii_json(code) : "";
  return common[code].empty() ? std::string() : common[code];
}

std::string html_escape(char32_t code) {
  if (code == '&') return "&amp;";
  if (code == '<') return "&lt;";
  if (code == '>') return "&gt;";
  if (code == '"') return "&#34;";
  return code == '\'' ? "&#39;" : "";
}

// `escape` gives a character's replacement, or nothing to keep it.
template <class Escape>
void write_escaped(Writer& out, const Value& string, Escape escape) {
  const std::string_view text = string.text();
  out.heap().scan(text.size());
  size_t written = 0;
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    if (const std::string replacement = escape(character.code); !replacement.empty()) {
      out.write(string.substring(written, at));
      out.write_for(replacement, string.substring(at, at + 1).first_origin(), character.size);
      written = at + character.size;
    }
    at += character.size;
  }
  out.write(string.substring(written, text.size()));
}

void write_repr(Writer& out, const Value& value, int& depth) {
  const Nesting nesting(depth, max_value_depth, "values");
  switch (value.kind) {
    case Kind::undefined:
      return out.write("Undefined");
    case Kind::none:
      return out.write("None");
    case Kind::boolean:
      return out.write(value.integer != 0 ? "True" : "False");
    case Kind::integer:
      return out.write(std::to_string(value.integer), value.number_origin());
    case Kind::huge_integer:
      return out.write(value);
    case Kind::real:
      return out.write(format_real(value.real), value.number_origin());
    case Kind::string: {
      const auto holds = [&](char letter) { return value.text().find(letter) != std::string_view::npos; };
      const char quote = holds('\'') && !holds('"') ? '"' : '\'';
      out.write(value.is_markup ? "Markup(" : "");
      out.write({&quote, 1});
      write_escaped(out, value, [&](char32_t code) { return python_escape(code, quote); });
      out.write({&quote, 1});
      return out.write(value.is_markup ? ")" : "");
    }
    case Kind::list:
    case Kind::tuple:
      out.write(value.is(Kind::list) ? "[" : "(");
      for (size_t at = 0; at < value.size; ++at) {
        if (at > 0) out.write(", ");
        write_repr(out, value.items()[at], depth);
      }
      if (value.is(Kind::list)) return out.write("]");
      return out.write(value.size == 1 ? ",)" : ")");
    case Kind::dict:
      out.write("{");
      for (size_t at = 0; at < value.list->items.size(); ++at) {
        if (at > 0) out.write(at % 2 == 0 ? ", " : ": ");
        write_repr(out, value.list->items[at], depth);
      }
      return out.write("}");
    default:
      refuse("printing ", type_name(value), " is not supported");
  }
}

class JsonWriter {
 public:
  JsonWriter(Heap& heap, const JsonStyle& style) : out_(heap), style_(style) {}

  Value dump(const Value& value) {
    write(value);
    return out_.value();
  }

 private:
  void write(const Value& value) {
    if (value.is(Kind::string)) {
      out_.write("\"");
      write_escaped(out_, value, [&](char32_t code) { return json_escape(code, style_.ensure_ascii); });
      out_.write("\"");
    } else if (value.is_indexed()) {
      write_items("[", value.size, "]", [&](size_t at) { write(value.items()[at]); });
    } else if (value.is(Kind::dict)) {
      write_object(value.list->items);
    } else {
      write_scalar(value);
    }
  }

  void write_scalar(const Value& value) {
    if (value.is(Kind::none)) return out_.write("null");
    if (value.is(Kind::boolean)) return out_.write(value.integer != 0 ? "true" : "false");
    if (value.is(Kind::real) && std::isnan(value.real)) return out_.write("NaN");
    if (value.is(Kind::real) && std::isinf(value.real)) return out_.write(value.real > 0 ? "Infinity" : "-Infinity");
    if (!value.is_number() && !value.is(Kind::huge_integer)) refuse_type("tojson", value);
    write_repr(out_, value, depth_);
  }

  void write_object(const std::vector<Value>& entries) {
    std::vector<size_t> order(entries.size() / 2);
    std::iota(order.begin(), order.end(), 0);
    if (style_.sort_keys) {
      std::ranges::stable_sort(order,
                               [&](size_t a, size_t b) { return less(out_.heap(), entries[2 * a], entries[2 * b]); });
    }
    write_items("{", order.size(), "}", [&](size_t at) {
      write_key(entries[2 * order[at]]);
      out_.write(style_.key_separator);
      write(entries[2 * order[at] + 1]);
    });
  }

  void write_key(const Value& key) {
    if (key.is(Kind::string)) return write(key);
    out_.write("\"");
    write_scalar(key);
    out_.write("\"");
  }

  template <class WriteItem>
  void write_items(std::string_view open, size_t count, std::string_view close, WriteItem write_item) {
    out_.write(open);
    for (size_t at = 0; at < count; ++at) {
      const Nesting nesting(depth_, max_value_depth, "values");
      if (at > 0) out_.write(style_.item_separator);
      start_line();
      write_item(at);
    }
    if (count > 0) start_line();
    out_.write(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.write("\n");
    for (int level = 0; level < depth_; ++level) out_.write(*style_.indent);
  }

  Writer out_;
  const JsonStyle& style_;
  int depth_ = 0;
};

}  // namespace

Value to_string(Heap& heap, const Value& value) {
  if (value.is(Kind::string)) return value;
  return value.is(Kind::undefined) ? heap.text("") : to_repr(heap, value);
}

Value to_repr(Heap& heap, const Value& value) {
  Writer out(heap);
  int depth = 0;
  write_repr(out, value, depth);
  return out.value();
}

Value to_markup(Heap& heap, const Value& value) {
  if (value.is(Kind::string) && value.is_markup) return value;
  Writer out(heap);
  write_escaped(out, to_string(heap, value), html_escape);
  Value markup = out.value();
  markup.is_markup = true;
  return markup;
}

Value to_json(Heap& heap, const Value& value, const JsonStyle& style) { return JsonWriter(heap, style).dump(value); }

}  // namespace longhaul::text::jinja

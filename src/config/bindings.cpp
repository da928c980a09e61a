#include "config/bindings.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace bind {
namespace {

template <class Value>
using Parser = std::function<std::optional<Value>(const std::string&)>;

constexpr const char* kSize = "a size such as 5GB or 512MiB";

// Without the plus sign and the underscores between digits that YAML and Python allow.
std::string plain_number(const std::string& text) {
  const auto is_digit = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  std::string plain;
  for (size_t at = text.starts_with('+') && !text.starts_with("+-") ? 1 : 0; at < text.size(); ++at) {
    if (text[at] != '_' || !is_digit(at - 1) || !is_digit(at + 1)) plain += text[at];
  }
  return plain;
}

template <class Number>
std::optional<Number> parse_number(const std::string& text) {
  const std::string plain = plain_number(text);
  Number value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  return error == std::errc() && end == plain.data() + plain.size() ? std::optional(value) : std::nullopt;
}

// Also 1e4 and 500.0.
std::optional<int64_t> parse_whole(const std::string& text) {
  if (const std::optional<int64_t> exact = parse_number<int64_t>(text)) return exact;
  const std::optional<double> real = parse_real(text);
  if (!real || *real != std::floor(*real) || std::abs(*real) >= 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*real);
}

bool means_unset(const Json& value) {
  if (!value.is_string()) return value.is_null();
  const std::string word = lowered(value);
  return word == "auto" || word == "none" || word == "null";
}

template <class Value, class Stored>
Binding scalar(Member<Stored> member, const std::string& accepts, const Parser<Value>& parse) {
  constexpr bool optional = !std::is_same_v<Value, Stored>;
  Binding binding{std::is_same_v<Value, bool> ? Arity::boolean : Arity::one, accepts};
  binding.set = [=](RunConfig& config, const Json& value) {
    if (optional && means_unset(value)) {
      config.*member = Stored{};
      return true;
    }
    const std::optional<Value> parsed = value.is_string() ? parse(value) : std::nullopt;
    if (!parsed) return false;
    const Value& accepted = *parsed;
    config.*member = accepted;
    return true;
  };
  binding.get = [=](const RunConfig& config) {
    const std::optional<Value> value = config.*member;
    return value ? Json(*value) : Json();
  };
  return binding;
}

Parser<int64_t> whole_between(int64_t low, int64_t high) {
  return [=](const std::string& text) -> std::optional<int64_t> {
    const std::optional<int64_t> value = parse_whole(text);
    return value && *value >= low && *value <= high ? value : std::nullopt;
  };
}

std::string describe_whole(int64_t low, int64_t high) {
  return high >= INT32_MAX ? str("a whole number from ", low) : str("a whole number from ", low, " to ", high);
}

Parser<double> real_within(const Range& range) {
  return [=](const std::string& text) -> std::optional<double> {
    const std::optional<double> value = parse_real(text);
    if (!value || *value < range.low || (range.low_excluded && *value == range.low)) return std::nullopt;
    if (range.high && (*value > *range.high || (range.high_excluded && *value == *range.high))) return std::nullopt;
    return value;
  };
}

std::string describe(const Range& range) {
  return str("a number ", range.low_excluded ? "above " : "from ", range.low,
             range.high ? str(range.high_excluded ? " to below " : " to ", *range.high) : "");
}

std::optional<int64_t> parse_size(const std::string& text) {
  static const std::map<std::string, double> units{{"", 1},         {"b", 1},       {"kb", 1e3},     {"mb", 1e6},
                                                   {"gb", 1e9},     {"tb", 1e12},   {"kib", 0x1p10}, {"mib", 0x1p20},
                                                   {"gib", 0x1p30}, {"tib", 0x1p40}};
  const size_t digits = text.find_last_of("0123456789.") + 1;
  const auto unit = units.find(lowered(text.substr(std::min(text.find_first_not_of(' ', digits), text.size()))));
  const std::optional<double> number = parse_real(text.substr(0, digits));
  if (!number || unit == units.end()) return std::nullopt;
  const double size = *number * unit->second;
  return size >= 1 && size < 0x1p62 ? std::optional(std::llround(size)) : std::nullopt;
}

std::optional<std::string> any_text(const std::string& text) { return text; }

}  // namespace

std::optional<bool> parse_boolean(const std::string& text) {
  const std::string word = lowered(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<double> parse_real(const std::string& text) {
  const std::optional<double> value = parse_number<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

Binding text(Member<std::string> member) {
  Binding binding = scalar<std::string>(member, "text", any_text);
  binding.set = [set = binding.set](RunConfig& config, const Json& value) {
    return set(config, value.is_null() ? Json("") : value);
  };
  return binding;
}

Binding text(Member<std::optional<std::string>> member) {
  Binding binding = scalar<std::string>(member, "text", any_text);
  binding.set = [=](RunConfig& config, const Json& value) {  // "none" is text like any other
    config.*member = value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
    return value.is_string() || value.is_null();
  };
  return binding;
}

Binding choice(Member<std::string> member, const std::vector<std::string>& words) {
  return scalar<std::string>(member, "one of " + join(words), [=](const std::string& text) {
    return std::ranges::count(words, lowered(text)) != 0 ? std::optional(lowered(text)) : std::nullopt;
  });
}

Binding list(Member<std::vector<std::string>> member) {
  const auto set = [=](RunConfig& config, const Json& value) {
    (config.*member).clear();
    if (value.is_object()) return false;
    const bool is_one_text = value.size() == 1 && value.front().is_string();
    if (is_one_text && value.front().get<std::string>().empty()) return true;  // how a flag empties a list
    for (const Json& item : value) {  // a scalar iterates over itself, and null over nothing
      if (!item.is_string()) return false;
      (config.*member).push_back(item);
    }
    return true;
  };
  return {Arity::list, "a word or a list", set, [=](const RunConfig& config) { return Json(config.*member); }};
}

Binding object(Member<std::string> member) {
  const auto set = [=](RunConfig& config, const Json& value) {
    config.*member = value.is_object() ? nlohmann::json(value).dump() : "";  // with sorted keys
    return value.is_object() || means_unset(value);
  };
  const auto get = [=](const RunConfig& config) {
    return (config.*member).empty() ? Json() : json_from(config.*member);
  };
  return {Arity::object, "a mapping", set, get};
}

Binding boolean(Member<bool> member) { return scalar<bool>(member, "true or false", parse_boolean); }

Binding boolean(Member<std::optional<bool>> member) {
  return scalar<bool>(member, "auto, true or false", parse_boolean);
}

Binding whole(Member<int64_t> member, int64_t low, int64_t high) {
  return scalar<int64_t>(member, describe_whole(low, high), whole_between(low, high));
}

Binding whole(Member<std::optional<int64_t>> member, int64_t low, int64_t high) {
  Binding binding = scalar<int64_t>(member, describe_whole(low, high), whole_between(low, high));
  binding.set = [set = binding.set](RunConfig& config, const Json& value) {  // transformers writes -1 for "not set"
    return set(config, value == "-1" ? Json() : value);
  };
  return binding;
}

Binding real(Member<double> member, const Range& range) {
  return scalar<double>(member, describe(range), real_within(range));
}

Binding real(Member<std::optional<double>> member, const Range& range) {
  return scalar<double>(member, describe(range), real_within(range));
}

Binding bytes(Member<int64_t> member) { return scalar<int64_t>(member, kSize, parse_size); }
Binding bytes(Member<std::optional<int64_t>> member) { return scalar<int64_t>(member, kSize, parse_size); }

}  // namespace bind

int64_t parse_bytes(const std::string& key, const std::string& text) {
  const std::optional<int64_t> size = bind::parse_size(text);
  if (!size) refuse(key, " must be ", bind::kSize, ", not '", text, "'");
  return *size;
}

}  // namespace longhaul

#include "text/jinja/unicode.hpp"

#include <utf8proc.h>

#include <array>
#include <cstring>

#include "longhaul/base/error.hpp"

namespace longhaul::text::jinja {
namespace {

void require_simple_case(char32_t code, bool is_simple) {
  if (!is_simple) refuse("changing the case of '", to_utf8(code), "' is not supported");
}

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= 9 && code <= 13) || (code >= 28 && code <= 32);
  return is_line_break(code) || utf8proc_category(static_cast<utf8proc_int32_t>(code)) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t code) {
  return (code >= 10 && code <= 13) || (code >= 28 && code <= 30) || code == 0x85 || code == 0x2028 || code == 0x2029;
}

bool is_printable(char32_t code) {
  const char group = utf8proc_category_string(static_cast<utf8proc_int32_t>(code))[0];
  return code == ' ' || (group != 'C' && group != 'Z');
}

bool is_cased(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

char32_t to_upper(char32_t code) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto point = static_cast<utf8proc_int32_t>(code);
  require_simple_case(code,
                      utf8proc_decompose_char(point, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr) == 1);
  return utf8proc_toupper(point);
}

char32_t to_lower(char32_t code) {
  require_simple_case(code, code != U'\u0130' && code != U'\u03A3');
  return utf8proc_tolower(static_cast<utf8proc_int32_t>(code));
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_space(character_at(text, 0).code)) text.remove_prefix(character_at(text, 0).size);
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty()) {
    const Character last = character_before(text, text.size());
    if (!is_space(last.code)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size()) return std::string_view::npos;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace longhaul::text::jinja

#include "longhaul/base/terminal.hpp"

#include <utf8proc.h>

#include <cstdint>
#include <iomanip>

#include "longhaul/base/text.hpp"

#include "base/utf8.hpp"

namespace longhaul {
namespace {

bool is_control(char32_t code) {
  if (code == '\t' || code == '\n') return false;
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return reorders || utf8proc_category(static_cast<utf8proc_int32_t>(code)) == UTF8PROC_CATEGORY_CC;
}

std::string in_hex(std::string_view prefix, uint32_t value, int digits) {
  return str(prefix, std::hex, std::setfill('0'), std::setw(digits), value);
}

}  // namespace

std::string printable(std::string_view text, std::u32string_view also) {
  std::string shown;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    if (size == 1 && code >= 0x80) {
      shown += in_hex("\\x", static_cast<unsigned char>(text[at]), 2);
    } else if (!is_control(code) && also.find(code) == std::u32string_view::npos) {
      shown += text.substr(at, size);
    } else if (code == '\r' || code == '\n') {
      shown += code == '\r' ? "\\r" : "\\n";
    } else {
      shown += in_hex("\\u", code, 4);
    }
    at += size;
  }
  return shown;
}

}  // namespace longhaul

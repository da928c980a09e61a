#include "text/tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <array>

namespace longhaul::text::bpe {
namespace {

bool is_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

struct Alphabet {
  std::array<std::string, 256> letters;
  std::array<std::optional<char>, 512> bytes;

  Alphabet() {
    int32_t spare = 256;
    for (int32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const int32_t code = printable ? byte : spare++;
      letters[byte] = to_utf8(code);
      bytes[code] = static_cast<char>(byte);
    }
  }
};

const Alphabet& alphabet() {
  static const Alphabet instance;
  return instance;
}

}  // namespace

size_t skip_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(character_at(text, at).code)) at += character_at(text, at).size;
  return at;
}

size_t skip_spaces_back(std::string_view text, size_t at, size_t limit) {
  while (at > limit && is_space(character_before(text, at).code)) at -= character_before(text, at).size;
  return at;
}

const std::string& byte_letter(unsigned char byte) { return alphabet().letters[byte]; }

std::optional<char> letter_byte(char32_t code) {
  return code < alphabet().bytes.size() ? alphabet().bytes[code] : std::nullopt;
}

}  // namespace longhaul::text::bpe

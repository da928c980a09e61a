#include "base/utf8.hpp"

#include <utf8proc.h>

#include <array>

namespace longhaul {
namespace {

constexpr Character kBrokenByte{U'\uFFFD', 1};

bool continues(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

bool is_broken(Character character) { return character.size == 1 && character.code == kBrokenByte.code; }

// Of a broken sequence at the start of `bytes`: the longest start that more bytes could have made a character.
size_t broken_size(std::string_view bytes) {
  const auto could_go_on = [&](size_t size) {
    return wide_character_at(std::string(bytes.substr(0, size)) + "\x80\x80", 0).size > size;
  };
  size_t size = 1;
  while (size < bytes.size() && could_go_on(size + 1)) ++size;
  return size;
}

}  // namespace

Character wide_character_at(std::string_view text, size_t at) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + at),
                                                 static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  return size > 0 ? Character{.code = static_cast<char32_t>(code), .size = static_cast<size_t>(size)} : kBrokenByte;
}

Character character_before(std::string_view text, size_t at) {
  for (size_t size = 1; size <= 4 && size <= at; ++size) {
    if (continues(text[at - size])) continue;
    const Character found = character_at(text, at - size);
    return found.size == size ? found : kBrokenByte;
  }
  return kBrokenByte;
}

size_t count_characters(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += character_at(text, at).size) ++count;
  return count;
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data())};
}

std::optional<size_t> first_invalid_byte(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    if (is_broken(character)) return at;
    at += character.size;
  }
  return std::nullopt;
}

std::string with_replacement_characters(std::string_view bytes) {
  std::string text;
  while (const std::optional<size_t> at = first_invalid_byte(bytes)) {
    text.append(bytes.substr(0, *at)).append("\uFFFD");
    bytes.remove_prefix(*at + broken_size(bytes.substr(*at)));
  }
  return text.append(bytes);
}

}  // namespace longhaul

#include "text/tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <array>

namespace longhaul::text::bpe {
namespace {

bool continues(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

struct Sequence {
  size_t size = 0;  // of a broken one, the longest start that could have been valid
  bool valid = false;
};

Sequence sequence_at(std::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return {1, true};
  if (lead < 0xC2 || lead > 0xF4) return {1, false};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  const int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const int second = at + 1 < text.size() ? static_cast<unsigned char>(text[at + 1]) : 0;
  if (second < low || second > high) return {1, false};
  size_t seen = 2;
  while (seen < size && at + seen < text.size() && continues(text[at + seen])) ++seen;
  return {seen, seen == size};
}

bool is_space(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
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

Character character_at(std::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint32_t code = lead & (0x7FU >> size);
  for (size_t index = 1; index < size; ++index) code = code << 6U | (text[at + index] & 0x3FU);
  return {static_cast<int32_t>(code), size};
}

Character character_before(std::string_view text, size_t at) {
  while (continues(text[at - 1])) --at;
  return character_at(text, at - 1);
}

std::string to_utf8(int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(code, bytes.data());
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size)};
}

std::optional<size_t> first_invalid_byte(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Sequence sequence = sequence_at(text, at);
    if (!sequence.valid) return at;
    at += sequence.size;
  }
  return std::nullopt;
}

std::string with_replacement_characters(std::string_view bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size();) {
    const Sequence sequence = sequence_at(bytes, at);
    text += sequence.valid ? bytes.substr(at, sequence.size) : "\uFFFD";
    at += sequence.size;
  }
  return text;
}

size_t skip_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(character_at(text, at).code)) at += character_at(text, at).size;
  return at;
}

size_t skip_spaces_back(std::string_view text, size_t at, size_t limit) {
  while (at > limit && is_space(character_before(text, at).code)) at -= character_before(text, at).size;
  return at;
}

const std::string& byte_letter(unsigned char byte) { return alphabet().letters[byte]; }

std::optional<char> letter_byte(int32_t code) {
  return static_cast<size_t>(code) < alphabet().bytes.size() ? alphabet().bytes[code] : std::nullopt;
}

}  // namespace longhaul::text::bpe

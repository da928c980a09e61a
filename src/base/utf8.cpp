#include "base/utf8.hpp"

#include <utf8proc.h>

#include <array>

namespace longhaul {
namespace {

constexpr Character kBrokenByte{U'\uFFFD', 1};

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

}  // namespace

Character wide_character_at(std::string_view text, size_t at) {
  const auto [size, valid] = sequence_at(text, at);
  if (!valid) return kBrokenByte;
  char32_t code = static_cast<unsigned char>(text[at]) & (0x7FU >> size);
  for (size_t index = 1; index < size; ++index) code = code << 6U | (text[at + index] & 0x3FU);
  return {code, size};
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

}  // namespace longhaul

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace longhaul::text::bpe {

struct Character {
  int32_t code = 0;
  size_t size = 0;  // in bytes
};

// These two need valid UTF-8, and a position between characters.
Character character_at(std::string_view text, size_t at);
Character character_before(std::string_view text, size_t at);

std::string to_utf8(int32_t code);
std::optional<size_t> first_invalid_byte(std::string_view text);
std::string with_replacement_characters(std::string_view bytes);  // U+FFFD for each broken sequence

size_t skip_spaces(std::string_view text, size_t at);
size_t skip_spaces_back(std::string_view text, size_t at, size_t limit);

// Byte-level vocabularies spell each byte as one printable character.
const std::string& byte_letter(unsigned char byte);
std::optional<char> letter_byte(int32_t code);

}  // namespace longhaul::text::bpe

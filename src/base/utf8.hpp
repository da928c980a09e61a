#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// Offsets and sizes are in bytes.
namespace longhaul {

struct Character {
  char32_t code = 0;
  size_t size = 0;
};

// A byte that is not part of a valid sequence reads as U+FFFD, of size 1.
Character wide_character_at(std::string_view text, size_t at);
inline Character character_at(std::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  return lead < 0x80 ? Character{lead, 1} : wide_character_at(text, at);
}
Character character_before(std::string_view text, size_t at);
size_t count_characters(std::string_view text);

std::string to_utf8(char32_t code);
std::optional<size_t> first_invalid_byte(std::string_view text);
std::string with_replacement_characters(std::string_view bytes);  // U+FFFD for each broken sequence

}  // namespace longhaul

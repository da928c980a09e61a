#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/utf8.hpp"

namespace longhaul::text::bpe {

size_t skip_spaces(std::string_view text, size_t at);
size_t skip_spaces_back(std::string_view text, size_t at, size_t limit);

// Byte-level vocabularies spell each byte as one printable character.
const std::string& byte_letter(unsigned char byte);
std::optional<char> letter_byte(char32_t code);

}  // namespace longhaul::text::bpe

#pragma once

#include <cstddef>
#include <string_view>

#include "base/utf8.hpp"

// Python's classes of characters. Offsets are in bytes.
namespace longhaul::text::jinja {

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_cased(char32_t code);

// These refuse the few characters whose other case is several characters, or depends on their neighbours.
char32_t to_upper(char32_t code);
char32_t to_lower(char32_t code);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// As text.find(part, from), but in linear time.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

}  // namespace longhaul::text::jinja

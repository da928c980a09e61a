#include "config/pasted_yaml.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <iomanip>
#include <sstream>

#include "longhaul/base/text.hpp"

#include "base/utf8.hpp"

namespace longhaul {
namespace {

// Null for any other character.
const char* name_of_odd_space(char32_t code) {
  if (code == 0xA0 || code == 0x202F) return "a no-break space";
  if (code == 0x200B || code == 0x2060 || code == 0xFEFF) return "a space of no width";
  const bool is_space = utf8proc_category(static_cast<utf8proc_int32_t>(code)) == UTF8PROC_CATEGORY_ZS;
  return is_space && code != ' ' ? "a typographic space" : nullptr;
}

}  // namespace

std::optional<std::string> misplaced_space(std::string_view text) {
  const size_t key_end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_");
  for (size_t at = 0; at < text.size(); at += character_at(text, at).size) {
    const auto [code, size] = character_at(text, at);
    const char* name = name_of_odd_space(code);
    if (name == nullptr) continue;
    const std::string_view before = text.substr(0, at), after = text.substr(at + size);
    const bool follows_sign =
        before == "-" || (before.ends_with(':') && at == key_end + 1) || (before.ends_with(": ") && at == key_end + 2);
    if (before.empty() || after.empty() || follows_sign || after.starts_with('#')) {
      return str(name, " (U+", std::hex, std::uppercase, std::setfill('0'), std::setw(4), static_cast<uint32_t>(code),
                 "), which YAML takes for a letter; type a plain space, or quote a value that is to keep it");
    }
  }
  return std::nullopt;
}

std::optional<std::string> pasted_cause(const std::string& text, int failed_line) {
  std::optional<std::string> nearest_space;
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; number <= failed_line && std::getline(lines, line); ++number) {
    const size_t indent = std::min(line.find_first_not_of(' '), line.size());
    const std::string_view content = std::string_view(line).substr(indent);
    // An indented fence further up is part of a value.
    if ((content.starts_with("```") || content.starts_with("~~~")) && (indent == 0 || number == failed_line)) {
      return str("line ", number, " has a Markdown code fence; remove the lines of ", content.substr(0, 3));
    }
    if (content.starts_with('\t') && number == failed_line) {
      return str("line ", number, " is indented with a tab; indent with spaces");
    }
    if (const auto space = misplaced_space(content); space && !content.starts_with('#')) {
      nearest_space = str("line ", number, " has ", *space);
    }
  }
  return nearest_space;
}

}  // namespace longhaul

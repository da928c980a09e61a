#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace longhaul::text::jinja {

struct Token {
  enum class Type { text, begin_output, begin_tag, close, name, string, number, symbol, end };

  Type type;
  std::string text;  // a string without its quotes and escapes
  int line;
};

// Applies white-space control as Jinja does with trim_blocks and lstrip_blocks, and drops comments.
// `line` follows the progress, for the caller to name in an error.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace longhaul::text::jinja

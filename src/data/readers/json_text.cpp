#include "data/readers/json_text.hpp"

#include <algorithm>

namespace longhaul::data {

void append_json_string(std::string& out, std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  const auto needs_escape = [](unsigned char byte) { return byte < 0x20 || byte == '"' || byte == '\\'; };
  out += '"';
  while (true) {
    const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
    out.append(text.substr(0, plain));
    if (plain == text.size()) break;
    const char byte = text[plain];
    out += '\\';
    if (byte == '"' || byte == '\\') {
      out += byte;
    } else if (byte == '\n') {
      out += 'n';
    } else {
      out.append("u00").append({kDigits[byte / 16], kDigits[byte % 16]});
    }
    text.remove_prefix(plain + 1);
  }
  out += '"';
}

void append_json_name(std::string& out, std::string_view name) {
  if (out.back() != '{') out += ',';
  append_json_string(out, name);
  out += ':';
}

}  // namespace longhaul::data

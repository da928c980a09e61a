#include "config/new_tokens.hpp"

#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/paths.hpp"
#include "base/utf8.hpp"
#include "config/config_text.hpp"

namespace longhaul {
namespace {

// ms-swift splits at all of Unicode's white space, such as a no-break or an ideographic one.
std::string with_plain_spaces(std::string_view text) {
  constexpr std::u32string_view kOthers = U"\x1C\x1D\x1E\x1F\x85\u00A0\u1680\u2028\u2029\u202F\u205F\u3000";
  std::string plain;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    const bool is_space = (code >= 0x2000 && code <= 0x200A) || kOthers.find(code) != std::u32string_view::npos;
    plain += is_space ? std::string_view(" ") : text.substr(at, size);
    at += size;
  }
  return plain;
}

}  // namespace

void read_new_tokens(RunConfig& config, Complaints& complaints) {
  constexpr const char* kKey = "new_special_tokens";
  const auto is_text = [](const std::string& text) {
    return !first_invalid_byte(text) && text.find('\0') == std::string::npos;
  };
  std::set<std::string> seen;
  const auto add = [&](const std::string& token) {
    if (seen.insert(token).second) config.new_special_tokens.push_back(token);
  };
  for (const std::string& entry : std::exchange(config.new_special_tokens, {})) {
    if (entry.empty() || !is_text(entry)) return complaints.add(kKey, kKey, ": a token is empty, or not UTF-8");
    if (!entry.ends_with(".txt")) {
      add(entry);
      continue;
    }
    const std::string file = expand_home(entry);
    if (!std::filesystem::is_regular_file(examine_path(file))) {
      return complaints.add(kKey, kKey, ": an entry that ends in .txt names a file, but there is no ", file);
    }
    const std::string text = read_config_text(file);
    if (!is_text(text)) return complaints.add(kKey, kKey, ": ", file, " is not UTF-8; save it as that");
    std::istringstream words(with_plain_spaces(text));
    if ((words >> std::ws).eof()) return complaints.add(kKey, kKey, ": ", file, " has no tokens");
    for (std::string word; words >> word;) add(word);
  }
}

}  // namespace longhaul

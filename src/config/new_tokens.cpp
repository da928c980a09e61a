#include "config/new_tokens.hpp"

#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "base/paths.hpp"
#include "base/utf8.hpp"
#include "config/config_text.hpp"

namespace longhaul {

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
    std::istringstream words(text);
    if ((words >> std::ws).eof()) return complaints.add(kKey, kKey, ": ", file, " has no tokens");
    for (std::string word; words >> word;) add(word);
  }
}

}  // namespace longhaul

#pragma once

#include <optional>
#include <string>
#include <string_view>

// What a config picks up when it is copied from a page or a chat. Each answer names the cause and the fix.
namespace longhaul {

// A space that YAML takes for a letter, where an unquoted value or a line needs a real one or none.
std::optional<std::string> misplaced_space(std::string_view text);

// The same, a code fence or a tab, at or above the line on which parsing failed: "line 3 has ...". Lines count from 1.
std::optional<std::string> pasted_cause(const std::string& text, int failed_line);

}  // namespace longhaul

#pragma once

#include <string>
#include <vector>

namespace longhaul::app {

// The list of commands.
std::string overview();

// About a command, a key, or `keys`. Refuses any other topic.
std::string help_on(const std::string& topic);

[[noreturn]] void refuse_command(const std::string& word);

}  // namespace longhaul::app

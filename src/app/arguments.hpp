#pragma once

#include <filesystem>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul::app {

inline bool take_switch(CommandLine& line, const std::string& name) {
  const std::string word = line.take(name).value_or("false");
  if (word == "true" || word == "True") return true;
  if (word != "false" && word != "False") refuse("--", name, " must be true or false, not ", word);
  return false;
}

// The one argument of a command that reads no config, once it has taken its own flags.
inline std::filesystem::path only_directory(const CommandLine& line, std::string_view usage) {
  if (!line.flags.empty()) refuse("unknown flag --", line.flags.begin()->first, "; usage: longhaul ", usage);
  if (line.positional.size() != 1) refuse("usage: longhaul ", usage);
  if (!std::filesystem::is_directory(line.positional[0])) {
    refuse(line.positional[0], " is not a directory; usage: longhaul ", usage);
  }
  return line.positional[0];
}

inline std::filesystem::path only_checkpoint(const CommandLine& line, std::string_view usage) {
  std::filesystem::path directory = only_directory(line, usage);
  if (!std::filesystem::exists(directory / "manifest.json")) {
    refuse(directory.string(), " has no manifest.json; give a checkpoint-N directory that longhaul wrote");
  }
  return directory;
}

}  // namespace longhaul::app

#pragma once

#include <charconv>
#include <filesystem>
#include <optional>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/config/run_config.hpp"

#include "config/bindings.hpp"

namespace longhaul::app {

inline bool take_switch(CommandLine& line, const std::string& name, bool usual = false) {
  const std::string word = line.take(name).value_or(usual ? "true" : "false");
  const std::optional<bool> truth = bind::parse_boolean(word);
  if (!truth) refuse("--", name, " must be true or false, not ", word);
  return *truth;
}

template <class Number>
std::optional<Number> take_number(CommandLine& line, const std::string& name, Number least, Number most) {
  const std::optional<std::string> word = line.take(name);
  if (!word) return std::nullopt;
  Number value{};
  const char* last = word->data() + word->size();
  const auto [end, error] = std::from_chars(word->data(), last, value);
  if (error == std::errc() && end == last && value >= least && value <= most) return value;
  refuse("--", name, " must be a ", std::is_integral_v<Number> ? "whole " : "", "number from ", least, " to ", most,
         ", not ", *word);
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

inline bool names_a_config(const std::filesystem::path& word) {
  return std::filesystem::is_regular_file(word) || word.extension() == ".yaml" || word.extension() == ".yml";
}

// The run is named by its directory, or by the very arguments of `train`.
inline std::filesystem::path run_argument(const CommandLine& line, std::string_view usage) {
  if (line.positional.size() == 1) {
    std::filesystem::path given = line.positional[0];
    if (!names_a_config(given) && line.flags.empty()) return given;
    if (std::filesystem::is_directory(given) && !line.flags.empty()) {
      refuse("unknown flag --", line.flags.begin()->first, "; usage: longhaul ", usage);
    }
  }
  const RunConfig config = load_config(line);
  if (config.output_dir.empty()) refuse("output_dir is not set; usage: longhaul ", usage);
  return config.output_dir;
}

}  // namespace longhaul::app

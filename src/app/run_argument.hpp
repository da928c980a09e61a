#pragma once

#include <filesystem>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul::app {

// The run is named by its directory, or by the very arguments of `train`.
inline std::filesystem::path run_argument(const CommandLine& line, std::string_view usage) {
  if (line.positional.size() == 1) {
    std::filesystem::path given = line.positional[0];
    const bool is_config =
        std::filesystem::is_regular_file(given) || given.extension() == ".yaml" || given.extension() == ".yml";
    if (!is_config && line.flags.empty()) return given;
    if (std::filesystem::is_directory(given) && !line.flags.empty()) {
      refuse("unknown flag --", line.flags.begin()->first, "; usage: longhaul ", usage);
    }
  }
  const RunConfig config = load_config(line);
  if (config.output_dir.empty()) refuse("output_dir is not set; usage: longhaul ", usage);
  return config.output_dir;
}

}  // namespace longhaul::app

#pragma once

#include <string>
#include <vector>

#include "longhaul/config/run_config.hpp"

#include "base/json.hpp"

namespace longhaul {

// One key as the user wrote it. Scalars are strings, except inside a mapping, where YAML's types apply.
struct Setting {
  std::string name;
  Json value;
  std::string origin;    // "run.yaml line 3" or "command line"
  std::string spelling;  // the user's name for it, if that was another

  const std::string& written_name() const { return spelling.empty() ? name : spelling; }
  std::string written_value() const;  // for messages
};

// The name under which the user last set a key, or else its own.
std::string written_name(const std::vector<Setting>& settings, const std::string& key);

std::vector<Setting> read_settings(const std::string& yaml_file);
std::vector<Setting> flag_settings(const CommandLine& line);

}  // namespace longhaul

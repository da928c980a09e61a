#pragma once

#include "longhaul/config/run_config.hpp"

#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::test {

inline RunConfig load(const std::string& yaml, std::vector<std::string> flags = {}) {
  const Scratch scratch;
  flags.push_back(scratch.write("run.yaml", yaml));
  return load_config(split_command_line(flags));
}

inline std::string refusal_of(const std::string& yaml, const std::vector<std::string>& flags = {}) {
  return refusal([&] { load(yaml, flags); });
}

}  // namespace longhaul::test

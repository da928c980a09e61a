#pragma once

#include "longhaul/config/run_config.hpp"

#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::test {

inline RunConfig from_flags(const std::vector<std::string>& words) { return load_config(split_command_line(words)); }

inline RunConfig load(const std::string& yaml, std::vector<std::string> flags = {}) {
  const Scratch scratch;
  flags.push_back(scratch.write("run.yaml", yaml));
  return from_flags(flags);
}

inline std::string refusal_of(const std::string& yaml, const std::vector<std::string>& flags = {}) {
  return refusal([&] { load(yaml, flags); });
}

}  // namespace longhaul::test

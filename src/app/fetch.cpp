#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/io/hub_fetch.hpp"

namespace longhaul::app {

ExitCode fetch(CommandLine line) {
  const std::string weights = line.take("weights").value_or("true");
  if (line.positional.size() != 1 || !line.flags.empty() || (weights != "true" && weights != "false")) {
    refuse("usage: longhaul fetch MODEL_ID [--weights false]");
  }
  std::cout << io::fetch_model(line.positional[0], weights == "true").string() << '\n';
  return ExitCode::finished;
}

}  // namespace longhaul::app

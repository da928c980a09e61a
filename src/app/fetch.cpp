#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/io/hub_fetch.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {

ExitCode fetch(CommandLine line) {
  const bool weights = take_switch(line, "weights", true);
  if (line.positional.size() != 1 || !line.flags.empty()) {
    refuse("usage: longhaul fetch MODEL_ID [--weights false]");
  }
  std::cout << printable_line(io::fetch_model(line.positional[0], weights).string()) << '\n';
  return ExitCode::finished;
}

}  // namespace longhaul::app

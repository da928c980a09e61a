#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/hub_fetch.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {

ExitCode fetch(CommandLine line) {
  const bool weights = take_switch(line, "weights", true);
  if (line.positional.size() != 1 || !line.flags.empty()) {
    refuse("usage: longhaul fetch MODEL_ID [--weights false]");
  }
  const std::string& model = line.positional[0];
  const auto check = [&](const std::filesystem::path& config) {
    describe_model(io::read_file(config), model + ", config.json");
  };
  std::cout << printable_line(io::fetch_model(model, weights, check).string()) << '\n';
  return ExitCode::finished;
}

}  // namespace longhaul::app

#include <algorithm>
#include <iostream>
#include <map>
#include <variant>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/signals.hpp"

#include "app/help.hpp"
#include "app/version.hpp"

namespace longhaul::app {
namespace {

using Single = ExitCode (*)(CommandLine);
using Collective = ExitCode (*)(CommandLine, const cluster::Cluster&);

// app/help.cpp describes them.
const std::map<std::string, std::variant<Single, Collective>>& commands() {
  static const std::map<std::string, std::variant<Single, Collective>> table{
      {"train", train},          {"eval", eval},
      {"generate", generate},    {"plan", plan},
      {"sweep", sweep},          {"selftest", selftest},
      {"fetch", fetch},          {"prepare", prepare},
      {"encode", encode},        {"export", export_checkpoint},
      {"verify", verify},        {"status", status},
      {"report", write_report},  {"stop", stop},
      {"postmortem", postmortem}};
  return table;
}

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

ExitCode report(ExitCode code, const std::exception& error) {
  log::info(code == ExitCode::stopped ? "" : "error: ", error.what());
  return code;
}

ExitCode run_collective(Collective run, const CommandLine& line) {
  const cluster::Cluster cluster;
  try {
    return run(line, cluster);
  } catch (const cluster::Agreed& agreed) {
    return report(agreed.code(), agreed);
  } catch (const std::exception& error) {
    cluster.abort(error.what());
  }
}

ExitCode dispatch(const std::vector<std::string>& words) {
  if (words.empty()) {
    std::cerr << overview();
    return ExitCode::bad_input;
  }
  if (words[0] == "help" || asks_for_help(words[0])) {
    std::cout << (words.size() == 1 || asks_for_help(words[1]) ? overview() : help_on(words[1]));
    return ExitCode::finished;
  }
  if (words[0] == "--version") {
    std::cout << describe_versions();
    return ExitCode::finished;
  }
  const auto command = commands().find(words[0]);
  if (command == commands().end()) refuse_command(words[0]);
  if (std::ranges::any_of(words, asks_for_help)) {
    std::cout << help_on(words[0]);
    return ExitCode::finished;
  }
  const CommandLine line = split_command_line({words.begin() + 1, words.end()});
  if (words[0] == "generate" && generates_for_records(line)) return run_collective(generate_for_records, line);
  if (const Single* run = std::get_if<Single>(&command->second)) return (*run)(line);
  return run_collective(std::get<Collective>(command->second), line);
}

ExitCode run(const std::vector<std::string>& words) {
  try {
    return dispatch(words);
  } catch (const InputError& error) {
    return report(ExitCode::bad_input, error);
  } catch (const std::exception& error) {
    return report(ExitCode::failed, error);
  }
}

}  // namespace
}  // namespace longhaul::app

namespace {

// Only `train` has anything to save; the other commands may die of a signal as usual.
void catch_stop_signals(int argc, char** argv, char** /*environment*/) {
  if (argc > 1 && std::string_view(argv[1]) == "train") longhaul::cluster::install_stop_handlers();
}

// Runs before the libraries' initializers, which take most of a second.
[[gnu::section(".preinit_array"), gnu::used]] const auto before_libraries = catch_stop_signals;

}  // namespace

int main(int argc, char** argv) {
  catch_stop_signals(argc, argv, nullptr);
  return static_cast<int>(longhaul::app::run({argv + 1, argv + argc}));
}

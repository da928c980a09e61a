#include <algorithm>
#include <iomanip>
#include <iostream>
#include <variant>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/signals.hpp"

#include "app/version.hpp"

namespace longhaul::app {
namespace {

using Single = ExitCode (*)(CommandLine);
using Collective = ExitCode (*)(CommandLine, const cluster::Cluster&);

struct Command {
  std::string name, arguments, summary;
  std::variant<Single, Collective> run;
};

const std::vector<Command>& commands() {
  static const std::vector<Command> table{
      {"train", "CONFIG", "Start or resume a run", train},
      {"eval", "[CONFIG] --val_dataset FILE", "Measure a model's loss, perplexity and token accuracy", eval},
      {"generate", "[CONFIG] --prompt TEXT", "Print a model's reply; see docs/generate.md", generate},
      {"plan", "CONFIG --nodes N|--ranks N", "Tell a run's layout, memory, time and cost; see docs/plan.md", plan},
      {"selftest", "", "Check kernels, collectives and layouts on this hardware", selftest},
      {"fetch", "MODEL_ID [--weights false]", "Download a model into the Hugging Face cache", fetch},
      {"prepare", "", "Tokenize and pack the dataset into the cache", prepare},
      {"encode", "[--show N]", "Print the samples' tokens and labels, or N of them as text", encode},
      {"export", "CHECKPOINT --to DIR", "Write a model or adapter directory; --merge_lora true merges",
       export_checkpoint},
      {"verify", "CHECKPOINT", "Check every digest", verify},
      {"status", "DIR|CONFIG.yaml [--json]", "Tell where a run stands", status},
      {"report", "DIR [--to FILE.html]", "Write one self-contained page about a run", write_report},
      {"stop", "DIR", "Ask a run to save and stop", stop},
      {"postmortem", "DIR|CONFIG.yaml", "Record that a launch was killed for lack of memory, if it was", postmortem},
  };
  return table;
}

void print_commands(std::ostream& out) {
  out << "Usage: longhaul COMMAND [CONFIG.yaml] [--key value ...]\n\n";
  for (const Command& command : commands()) {
    out << "  " << std::left << std::setw(36) << str(command.name, ' ', command.arguments) << command.summary << '\n';
  }
  out << "\nExit codes: 0 finished, 75 stopped (the same command resumes), 2 bad input, 1 any other failure.\n";
}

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
    print_commands(std::cerr);
    return ExitCode::bad_input;
  }
  if (words[0] == "help" || std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
    print_commands(std::cout);
    std::cout << "`plan` also takes --gpu, --gpus_per_node, --gpu_memory, --ranks_per_node, --host_memory, --network,\n"
                 "--time and --json.\n"
              << "Every key is also a flag, and a flag wins over the file.\n\n"
              << key_reference();
    return ExitCode::finished;
  }
  if (words[0] == "--version") {
    std::cout << describe_versions();
    return ExitCode::finished;
  }
  const auto command = std::ranges::find(commands(), words[0], &Command::name);
  if (command == commands().end()) {
    std::vector<std::string> names;
    for (const Command& known : commands()) names.push_back(known.name);
    refuse("unknown command ", words[0], "; the commands are ", join(names));
  }
  const CommandLine line = split_command_line({words.begin() + 1, words.end()});
  if (const Single* run = std::get_if<Single>(&command->run)) return (*run)(line);
  return run_collective(std::get<Collective>(command->run), line);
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

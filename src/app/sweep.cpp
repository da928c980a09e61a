#include "longhaul/config/sweep.hpp"

#include <iostream>
#include <optional>
#include <utility>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"

#include "app/arguments.hpp"

namespace longhaul::app {
namespace {

// Each reading of the config would repeat its notes.
struct Silence {
  Silence() { log::mute(true); }
  ~Silence() { log::mute(false); }
};

// Each ends in a zero byte, so that a script can take them as they are.
void print_words(const CommandLine& line) {
  for (const std::string& word : line.positional) std::cout << word << '\0';
  for (const auto& [name, values] : line.flags) {
    std::cout << "--" << name << (values.empty() ? "" : "=") << join(values, std::string(1, '\0')) << '\0';
  }
}

}  // namespace

ExitCode sweep(CommandLine line) {
  const std::optional<int64_t> index = take_number<int64_t>(line, "index", 0, INT32_MAX);
  std::optional<Silence> silence(std::in_place);
  const std::vector<Variant> variants = sweep_variants(std::move(line));
  const std::string array = str("--array=0-", variants.size() - 1);
  if (index) {
    if (*index >= std::ssize(variants)) refuse("the sweep has no run ", *index, "; submit it with ", array);
    print_words(variants[*index].line);
    return ExitCode::finished;
  }
  std::string table;
  for (size_t at = 0; at < variants.size(); ++at) {
    try {
      table += str(at, "  ", printable_line(load_config(variants[at].line).output_dir), '\n');
    } catch (const InputError& error) {
      refuse(variants[at].name, ": ", error.what());
    }
  }
  std::cout << table << std::flush;
  silence.reset();
  log::info(counted(std::ssize(variants), "run"), ": give sbatch ", array, ", and the job script these same arguments");
  return ExitCode::finished;
}

}  // namespace longhaul::app

#include "longhaul/report/report.hpp"

#include <algorithm>
#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/io/files.hpp"

#include "app/arguments.hpp"
#include "app/several_runs.hpp"
#include "base/paths.hpp"

namespace longhaul::app {
namespace {

namespace fs = std::filesystem;

bool has_nothing_to_show(const rundir::RunOverview& run) { return run.state == "none" && !fs::exists(run.log_file); }

[[noreturn]] void refuse_missing_run(const fs::path& directory) {
  refuse("no run in ", directory.string(), "; give the output_dir of `longhaul train`");
}

void write_page(const std::string& page, const std::optional<std::string>& to, const fs::path& directory) {
  const fs::path file = to ? fs::path(*to) : directory / "report.html";
  if (!to && fs::exists(file) && !report::is_own_page(io::read_file(file))) {
    refuse("longhaul did not write ", file.string(), "; name another place with --to FILE.html");
  }
  try {
    io::write_file_atomically(file, page);
  } catch (const std::system_error& error) {
    refuse_file(error.code().value(), error.what(), "; name another place with --to FILE.html");
  }
  std::cout << printable_line(file.string()) << '\n';
}

}  // namespace

ExitCode write_report(CommandLine line) {
  const std::optional<std::string> to = line.take("to");
  if (to && !to->ends_with(".html") && !to->ends_with(".htm")) refuse("--to needs a file name that ends in .html");
  if (const std::vector<report::NamedRun> runs = several_runs(line); !runs.empty()) {
    if (std::ranges::all_of(runs, has_nothing_to_show, &report::NamedRun::run)) refuse_missing_run(runs[0].directory);
    write_page(report::comparison_page(runs), to, line.positional.size() == 1 ? line.positional[0] : "");
    return ExitCode::finished;
  }
  const fs::path directory = run_argument(line, "report DIR...|CONFIG.yaml [--to FILE.html]");
  const rundir::RunOverview run = rundir::read_run_status(directory);
  if (has_nothing_to_show(run)) refuse_missing_run(directory);
  write_page(report::html_page(run, directory), to, directory);
  return ExitCode::finished;
}

}  // namespace longhaul::app

#include "longhaul/report/report.hpp"

#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/io/files.hpp"

#include "app/arguments.hpp"
#include "base/paths.hpp"

namespace longhaul::app {

ExitCode write_report(CommandLine line) {
  const std::optional<std::string> to = line.take("to");
  if (to && !to->ends_with(".html") && !to->ends_with(".htm")) refuse("--to needs a file name that ends in .html");
  const std::filesystem::path directory = run_argument(line, "report DIR|CONFIG.yaml [--to FILE.html]");
  const rundir::RunOverview run = rundir::read_run_status(directory);
  if (run.state == "none" && !std::filesystem::exists(run.log_file)) {
    refuse("no run in ", directory.string(), "; give the output_dir of `longhaul train`");
  }
  const std::filesystem::path file = to ? std::filesystem::path(*to) : directory / "report.html";
  if (!to && std::filesystem::exists(file) && !report::is_own_page(io::read_file(file))) {
    refuse("longhaul did not write ", file.string(), "; name another place with --to FILE.html");
  }
  const std::string page = report::html_page(run, directory);
  try {
    io::write_file_atomically(file, page);
  } catch (const std::system_error& error) {
    refuse_file(error.code().value(), error.what(), "; name another place with --to FILE.html");
  }
  std::cout << printable_line(file.string()) << '\n';
  return ExitCode::finished;
}

}  // namespace longhaul::app

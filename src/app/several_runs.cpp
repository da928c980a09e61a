#include "app/several_runs.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/config/sweep.hpp"

#include "checkpoint/folders.hpp"

namespace longhaul::app {
namespace {

namespace fs = std::filesystem;

// Values that are numbers go by size, so that 5e-5 comes before 1e-4.
std::vector<std::pair<double, std::string>> order_of(const fs::path& variant) {
  std::vector<std::pair<double, std::string>> values;
  const std::string name = variant.filename();
  for (size_t at = name.find('='); at != std::string::npos; at = name.find('=', at + 1)) {
    const std::string value = name.substr(at + 1, name.find(',', at) - at - 1);
    values.emplace_back(std::max(-1e300, std::strtod(value.c_str(), nullptr)), value);  // never NaN
  }
  return values;
}

std::vector<fs::path> variants_in(const fs::path& directory) {
  if (!fs::is_directory(directory)) return {};
  std::vector<fs::path> variants = checkpoint::entries_of(directory);
  std::erase_if(variants,
                [](const fs::path& entry) { return !is_variant_name(entry.filename()) || !fs::is_directory(entry); });
  std::ranges::sort(variants, {}, [](const fs::path& entry) { return std::pair(order_of(entry), entry); });
  return variants;
}

}  // namespace

std::vector<report::NamedRun> several_runs(const CommandLine& line) {
  const std::vector<std::string>& given = line.positional;
  if (std::ranges::none_of(given, [](const std::string& word) { return fs::is_directory(word); })) return {};
  std::vector<report::NamedRun> runs;
  for (const fs::path directory : given) {
    if (fs::is_regular_file(directory)) continue;  // a glob also finds reports and logs
    const std::vector<fs::path> variants = variants_in(directory);
    if (given.size() == 1 && variants.empty()) return {};
    rundir::RunOverview run = rundir::read_run_status(directory);
    if (given.size() == 1 && run.state != "none") return {};
    if (run.state != "none" || variants.empty()) {
      runs.push_back({.directory = directory, .run = std::move(run)});
      continue;
    }
    for (const fs::path& variant : variants)
      runs.push_back({.directory = variant, .run = rundir::read_run_status(variant)});
  }
  if (!line.flags.empty())
    refuse("unknown flag --", line.flags.begin()->first, "; several runs are named by their directories alone");
  return runs;
}

}  // namespace longhaul::app

#include "longhaul/data/sources.hpp"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/config/sweep.hpp"
#include "longhaul/data/named_dataset.hpp"
#include "longhaul/data/record_reader.hpp"

#include "base/paths.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr int64_t kMaxCount = 1'000'000'000'000;
constexpr size_t kPathsShown = 3;

bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(examine_path(path)) || fs::is_symlink(path, ignored);
}

bool is_pattern(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

// What lies beside the data in a dataset's repository or in a job's output.
bool is_bystander(const fs::path& path) {
  constexpr std::array<std::string_view, 4> kMetadata{"dataset_info.json", "dataset_infos.json", "dataset_dict.json",
                                                      "state.json"};
  const std::string name = plain_name(path.filename().string());
  std::error_code error;
  return is_readme_or_licence(path) || std::ranges::find(kMetadata, name) != kMetadata.end() ||
         fs::file_size(path, error) == 0;
}

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

// In order. An empty path is the working directory.
Paths entries_of(const fs::path& directory) {
  std::error_code error;
  Paths entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory.empty() ? "." : directory, error)) {
    entries.push_back(directory / entry.path().filename());
  }
  if (error) refuse_file(error.value(), "cannot list ", directory.string(), ": ", error.message());
  std::ranges::sort(entries);
  return entries;
}

// Without links. Empty for a path that leads nowhere.
fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path.empty() ? "." : path, ignored);
}

bool is_within(const fs::path& real, const fs::path& directory) {
  return std::ranges::mismatch(directory, real).in1 == directory.end();
}

// The runs of a sweep lie side by side, and their names begin with the same key.
bool is_in_sweep_of(const fs::path& real, const fs::path& run) {
  const std::string name = run.filename();
  if (!is_variant_name(name)) return false;
  const fs::path start = run.parent_path() / name.substr(0, name.find('=') + 1);
  return real.native().starts_with(start.native());
}

// The same under every name and link of a file.
using Identity = std::pair<dev_t, ino_t>;

std::optional<Identity> identity_of(const fs::path& file) {
  struct stat status{};
  return ::stat(file.c_str(), &status) == 0 ? std::optional(Identity(status.st_dev, status.st_ino)) : std::nullopt;
}

// Finds the files of one directory or glob, and remembers what it passes over.
class Search {
 public:
  Search(const fs::path& entry, const Exclusions& exclusions) {
    fs::path start;
    for (const fs::path& part : entry) {
      if (!is_folder(start / part)) break;
      start /= part;
    }
    start = real_path(start);
    for (const auto& [key, directory] : exclusions.directories) {
      const fs::path real = real_path(directory);
      const bool is_named_on_purpose = start != real && is_within(start, real);  // as data/ is beside `output_dir: .`
      if (!real.empty() && !is_named_on_purpose) excluded_directories_[key] = real;
      if (key != "output_dir") continue;
      std::error_code ignored;  // it need not exist yet
      const fs::path run = fs::weakly_canonical(fs::absolute(directory), ignored);
      if (!is_in_sweep_of(start, run)) run_ = run;
    }
    for (const fs::path& file : exclusions.validation_files) {
      if (const std::optional<Identity> identity = identity_of(file)) validation_files_.insert(*identity);
    }
  }

  Paths files_below(const fs::path& top) {
    Paths files;
    for (const fs::path& directory : directories_from(top)) {
      for (const fs::path& entry : entries_of(directory)) {
        if (is_hidden(entry)) {
          passed_over_["as hidden"].insert(entry);
        } else if (!is_folder(entry) && takes(entry, named_format(entry) != NamedFormat::none)) {
          files.push_back(entry);
        }
      }
    }
    return files;
  }

  Paths files_matching(const fs::path& pattern) {
    Paths matches{fs::path()};
    for (const fs::path& part : pattern) {
      for (const fs::path& directory : std::exchange(matches, {})) {
        for (fs::path& match : matches_in(directory, part.string())) matches.push_back(std::move(match));
      }
    }
    Paths files;
    for (const fs::path& match : matches) {
      if (match.empty() || is_folder(match)) {
        for (fs::path& file : files_below(match)) files.push_back(std::move(file));
      } else if (takes(match, true)) {
        files.push_back(match);
      }
    }
    return files;
  }

  // "2 as hidden: d/.a, d/.b" for each reason. A directory that is not entered counts as one.
  std::vector<std::string> passed_over() const {
    std::vector<std::string> lines;
    for (const auto& [reason, paths] : passed_over_) {
      std::vector<std::string> shown;
      for (auto path = paths.begin(); path != paths.end() && shown.size() < kPathsShown; ++path) shown.push_back(*path);
      lines.push_back(str(with_commas(std::ssize(paths)), ' ', reason, ": ", join(shown),
                          paths.size() > shown.size() ? ", ..." : ""));
    }
    return lines;
  }

 private:
  bool is_excluded(const fs::path& path) {
    if (is_variant_name(run_.filename()) &&
        is_in_sweep_of(real_path(is_folder(path) ? path : path.parent_path()), run_)) {
      passed_over_["as part of output_dir"].insert(path);
      return true;
    }
    for (const auto& [key, directory] : excluded_directories_) {
      const fs::path parent = is_folder(path) ? path : path.parent_path();  // a link may lie in it, or lead into it
      if (!is_within(real_path(path), directory) && !is_within(real_path(parent), directory)) continue;
      passed_over_["as part of " + key].insert(path);
      return true;
    }
    return false;
  }

  bool takes(const fs::path& file, bool may_be_data) {
    if (is_excluded(file)) return false;
    const char* reason = nullptr;
    if (const std::optional<Identity> identity = identity_of(file); identity && validation_files_.contains(*identity)) {
      reason = "as part of val_dataset";
    } else if (is_bystander(file)) {
      reason = "as empty, a README, a licence or metadata";
    } else if (!may_be_data) {
      reason = "for want of a data extension";
    }
    if (reason != nullptr) passed_over_[reason].insert(file);
    return reason == nullptr;
  }

  // The directory and all below it. Links are followed, but no directory is entered twice.
  Paths directories_from(const fs::path& top) {
    if (is_excluded(top)) return {};
    Paths found{top};
    std::set<fs::path> seen{real_path(top)};
    for (size_t at = 0; at < found.size(); ++at) {
      for (const fs::path& entry : entries_of(found[at])) {
        if (is_hidden(entry) || !is_folder(entry) || is_excluded(entry)) continue;
        if (seen.insert(real_path(entry)).second) found.push_back(entry);
      }
    }
    return found;
  }

  // What one component of a pattern matches in a directory. ** stands for any depth of directories.
  Paths matches_in(const fs::path& directory, const std::string& part) {
    if (is_listed(directory / part)) return {directory / part};
    if (!is_pattern(part) || !(directory.empty() || is_folder(directory))) return {};
    if (part == "**") return directories_from(directory);
    Paths matches = entries_of(directory);
    std::erase_if(matches, [&](const fs::path& path) {
      return is_hidden(path) || fnmatch(part.c_str(), path.filename().c_str(), 0) != 0;
    });
    return matches;
  }

  std::map<std::string, fs::path> excluded_directories_;
  fs::path run_;  // output_dir, unless the entry names data in a directory like it
  std::set<Identity> validation_files_;
  std::map<std::string, std::set<fs::path>> passed_over_;
};

bool has_word(const fs::path& path, std::initializer_list<std::string_view> words) {
  std::string spaced = plain_name(path.string());
  std::ranges::replace_if(spaced, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  spaced = str(' ', spaced, ' ');
  return std::ranges::any_of(
      words, [&](std::string_view word) { return spaced.find(str(' ', word, ' ')) != std::string::npos; });
}

// A downloaded dataset holds all its splits, and training on the test split would go unnoticed.
void refuse_mixed_splits(const fs::path& directory, const Paths& files) {
  const fs::path *training = nullptr, *held_out = nullptr;
  for (const fs::path& file : files) {
    const fs::path below = file.lexically_relative(directory);
    if (has_word(below, {"train", "training"})) {
      training = &file;
    } else if (has_word(below, {"test", "validation", "valid", "val", "dev", "eval"})) {
      held_out = &file;
    }
  }
  if (training == nullptr || held_out == nullptr) return;
  refuse(directory.string(), " holds several splits, such as ", training->string(), " and ", held_out->string(),
         "; choose files with a glob, or a split as in ", directory.string(), "@train, or take them all with ",
         (directory / "**").string());
}

DataSource list_source(const std::string& entry, Purpose purpose, const Exclusions& exclusions) {
  DataSource source = parse_source(entry);
  if (find_named_dataset(source, purpose)) return source;
  const bool is_directory = is_folder(source.name);
  if (is_directory || (is_pattern(source.name) && !is_listed(source.name))) {
    Search search(source.name, exclusions);
    source.files = is_directory ? search.files_below(source.name) : search.files_matching(source.name);
    source.passed_over = search.passed_over();
    const std::string others = source.passed_over.empty() ? "" : "; passed over " + join(source.passed_over, "; ");
    if (source.files.empty() && !is_directory) refuse("no file with content matches ", source.name, others);
    if (source.files.empty()) {
      refuse("the directory ", source.name, " holds no .json, .jsonl, .csv, .tsv, .txt or .parquet file with content",
             others);
    }
    if (is_directory) refuse_mixed_splits(source.name, source.files);
  } else {
    source.files = {source.name};
    if (!is_listed(source.name)) open_records(source.name);  // which says why not
  }
  std::ranges::sort(source.files, [](const fs::path& a, const fs::path& b) { return a.native() < b.native(); });
  source.files.erase(std::unique(source.files.begin(), source.files.end()), source.files.end());
  return source;
}

}  // namespace

DataSource parse_source(const std::string& entry) {
  const size_t mark = entry.rfind('#');
  if (mark == std::string::npos || is_listed(entry)) return {entry};
  const std::string name = entry.substr(0, mark);
  int64_t count = 0;
  const char* const last = entry.data() + entry.size();
  const auto [end, error] = std::from_chars(entry.data() + mark + 1, last, count);
  if (error == std::errc() && end == last && count > 0 && count <= kMaxCount) return {name, {}, count};
  if (end != last && !is_listed(name)) return {entry};  // the mark is part of the path
  refuse("in ", entry, ", # must be followed by a positive number of records, as in ", name, "#500");
}

std::vector<DataSource> list_sources(const std::vector<std::string>& entries, std::string_view key,
                                     const Exclusions& exclusions) {
  std::vector<DataSource> sources;
  sources.reserve(entries.size());
  const Purpose purpose = key == "val_dataset" ? Purpose::validation : Purpose::training;
  try {
    for (const std::string& entry : entries) sources.push_back(list_source(entry, purpose, exclusions));
  } catch (const InputError& error) {
    refuse(key, ": ", error.what());
  }
  return sources;
}

std::vector<fs::path> files_of(const std::vector<DataSource>& sources) {
  std::vector<fs::path> files;
  for (const DataSource& source : sources) files.insert(files.end(), source.files.begin(), source.files.end());
  return files;
}

int64_t bytes_of(const std::vector<fs::path>& files) {
  int64_t bytes = 0;
  for (const fs::path& file : files) {
    std::error_code error;
    const uintmax_t size = fs::file_size(file, error);
    if (!error) bytes += static_cast<int64_t>(size);  // whatever reads the file says what is wrong
  }
  return bytes;
}

void log_passed_over(const std::vector<DataSource>& sources) {
  for (const DataSource& source : sources) {
    if (!source.origin.empty()) {
      log::info("data: ", source.name, " gives ", counted(std::ssize(source.files), "file"), ": ", source.origin);
    }
    if (source.passed_over.empty()) continue;
    log::info("data: ", source.name, " gives ", counted(std::ssize(source.files), "file"), "; passed over");
    for (const std::string& line : source.passed_over) log::info("  ", line);
  }
}

}  // namespace longhaul::data

#include "longhaul/data/sources.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/data/record_reader.hpp"

#include "base/paths.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr int64_t kMaxCount = 1'000'000'000'000;

bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(examine_path(path)) || fs::is_symlink(path, ignored);
}

bool is_folder(const fs::path& path) { return fs::is_directory(examine_path(path)); }

bool is_pattern(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

// What lies beside the data in a dataset's repository or in a job's output.
bool is_bystander(const fs::path& path) {
  constexpr std::array<std::string_view, 4> kMetadata{"dataset_info.json", "dataset_infos.json", "dataset_dict.json",
                                                      "state.json"};
  const std::string name = plain_name(path.filename().string()), stem = plain_name(path.stem().string());
  std::error_code error;
  return stem == "readme" || stem == "license" || std::ranges::find(kMetadata, name) != kMetadata.end() ||
         fs::file_size(path, error) == 0;
}

// In order, and without hidden entries. An empty path is the working directory.
Paths entries_of(const fs::path& directory) {
  std::error_code error;
  Paths entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory.empty() ? "." : directory, error)) {
    if (!entry.path().filename().string().starts_with('.')) entries.push_back(directory / entry.path().filename());
  }
  if (error) refuse_file(error.value(), "cannot list ", directory.string(), ": ", error.message());
  std::ranges::sort(entries);
  return entries;
}

// The directory and all below it. Links are followed, but no directory is entered twice.
Paths directories_from(const fs::path& top) {
  Paths found{top};
  std::set<fs::path> seen{fs::canonical(top.empty() ? "." : top)};
  for (size_t at = 0; at < found.size(); ++at) {
    for (const fs::path& entry : entries_of(found[at])) {
      if (is_folder(entry) && seen.insert(fs::canonical(entry)).second) found.push_back(entry);
    }
  }
  return found;
}

Paths data_files_below(const fs::path& top) {
  Paths files;
  for (const fs::path& directory : directories_from(top)) {
    for (const fs::path& entry : entries_of(directory)) {
      if (!is_folder(entry) && named_format(entry) != NamedFormat::none && !is_bystander(entry)) files.push_back(entry);
    }
  }
  return files;
}

// What one component of a pattern matches in a directory. ** stands for any depth of directories.
Paths matches_in(const fs::path& directory, const std::string& part) {
  if (is_listed(directory / part)) return {directory / part};
  if (!is_pattern(part) || !(directory.empty() || is_folder(directory))) return {};
  if (part == "**") return directories_from(directory);
  Paths matches = entries_of(directory);
  std::erase_if(matches, [&](const fs::path& path) { return fnmatch(part.c_str(), path.filename().c_str(), 0) != 0; });
  return matches;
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
      for (fs::path& file : data_files_below(match)) files.push_back(std::move(file));
    } else if (!is_bystander(match)) {
      files.push_back(match);
    }
  }
  return files;
}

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
         "; choose files with a glob, or take them all with ", (directory / "**").string());
}

DataSource split_count(const std::string& entry) {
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

DataSource list_source(const std::string& entry) {
  DataSource source = split_count(entry);
  if (is_folder(source.name)) {
    source.files = data_files_below(source.name);
    if (source.files.empty()) {
      refuse("the directory ", source.name, " holds no .json, .jsonl, .csv, .tsv, .txt or .parquet file with content");
    }
    refuse_mixed_splits(source.name, source.files);
  } else if (is_pattern(source.name) && !is_listed(source.name)) {
    source.files = files_matching(source.name);
    if (source.files.empty()) refuse("no file with content matches ", source.name);
  } else {
    source.files = {source.name};
    if (!is_listed(source.name)) open_records(source.name);  // which says why not
  }
  std::ranges::sort(source.files, [](const fs::path& a, const fs::path& b) { return a.native() < b.native(); });
  source.files.erase(std::unique(source.files.begin(), source.files.end()), source.files.end());
  return source;
}

}  // namespace

std::vector<DataSource> list_sources(const std::vector<std::string>& entries, std::string_view key) {
  std::vector<DataSource> sources;
  sources.reserve(entries.size());
  try {
    for (const std::string& entry : entries) sources.push_back(list_source(entry));
  } catch (const InputError& error) {
    refuse(key, ": ", error.what());
  }
  return sources;
}

}  // namespace longhaul::data

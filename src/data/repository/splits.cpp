#include "data/repository/splits.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <string_view>
#include <utility>

#include "longhaul/base/text.hpp"
#include "longhaul/data/record_reader.hpp"

namespace longhaul::data::repository {
namespace {

namespace fs = std::filesystem;
using Parts = std::vector<std::string>;

// The later wins where a split has equally many files of two.
enum class Format { none, text, tsv, csv, json, arrow, parquet };

Format format_of(const fs::path& file) {
  if (file.extension() == ".arrow") return Format::arrow;
  switch (named_format(file)) {
    case NamedFormat::json:
    case NamedFormat::json_lines:
      return Format::json;
    case NamedFormat::csv:
      return Format::csv;
    case NamedFormat::tsv:
      return Format::tsv;
    case NamedFormat::text:
      return Format::text;
    case NamedFormat::parquet:
      return Format::parquet;
    default:
      return Format::none;
  }
}

Parts parts_of(const fs::path& path) {
  Parts parts;
  for (const fs::path& part : path) {
    if (!part.empty() && part != ".") parts.push_back(part);
  }
  return parts;
}

struct File {
  std::string name;
  Parts parts;
};

// Only a pattern that spells such a name finds the file.
bool is_bystander(const std::string& name) {
  static const std::set<std::string> names{"config.json",       "dataset_info.json", "dataset_infos.json",
                                           "dataset_dict.json", "state.json",        "requirements.txt"};
  return names.contains(name) || is_readme_or_licence(name) || (name.starts_with("cache-") && name.ends_with(".arrow"));
}

// A pattern must have as many of these as the path that it matches.
auto count_special(const Parts& parts) {
  const auto is_hidden = [](const std::string& part) { return part.starts_with('.'); };
  const auto is_private = [](const std::string& part) { return part.starts_with("__"); };
  return std::pair(std::ranges::count_if(parts, is_hidden), std::count_if(parts.begin(), parts.end() - 1, is_private));
}

// ** stands for any depth of folders.
bool matches(const Parts& pattern, const Parts& path) {
  std::vector<char> reached(path.size() + 1, 0);  // whether the pattern so far can end after so many parts
  reached[0] = 1;
  for (const std::string& part : pattern) {
    if (part == "**") {
      std::fill(std::ranges::find(reached, 1), reached.end(), 1);
      continue;
    }
    for (size_t at = path.size(); at > 0; --at) {
      reached[at] = reached[at - 1] != 0 && fnmatch(part.c_str(), path[at - 1].c_str(), FNM_NOESCAPE) == 0 ? 1 : 0;
    }
    reached[0] = 0;
  }
  return reached.back() != 0 && count_special(pattern) == count_special(path) &&
         (!is_bystander(path.back()) || pattern.back() == path.back());
}

std::vector<std::string> of_commonest_format(const std::set<std::string>& names) {
  std::map<Format, int64_t> counts;
  for (const std::string& name : names) ++counts[format_of(name)];
  std::pair<int64_t, Format> commonest{};
  for (const auto& [format, count] : counts) commonest = std::max(commonest, std::pair(count, format));
  std::vector<std::string> kept(names.begin(), names.end());
  std::erase_if(kept, [&](const std::string& name) { return format_of(name) != commonest.second; });
  return kept;
}

SplitLists resolve(const SplitLists& patterns, const std::string& folder, const std::vector<File>& files) {
  std::set<std::string> all;
  for (const File& file : files) all.insert(file.name);
  SplitLists splits;
  for (const auto& [split, texts] : patterns) {
    std::set<std::string> names;
    for (const std::string& text : texts) {
      Parts pattern = parts_of(fs::path(folder) / text);
      if (pattern.empty()) continue;
      const std::string name = join(pattern, "/");
      if (all.contains(name)) {  // a card may list thousands outright
        names.insert(name);
        continue;
      }
      if (name.find_first_of("*?[") == std::string::npos && format_of(name) != Format::none) {
        names.clear();  // a part must not pass for the whole
        break;
      }
      if (pattern.back() == "**") pattern.emplace_back("*");
      for (const File& file : files) {
        if (matches(pattern, file.parts)) names.insert(file.name);
      }
    }
    splits[split] = of_commonest_format(names);
  }
  return splits;
}

constexpr const char* kShard = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]";
constexpr size_t kShardSize = std::string_view("-00000-of-00000").size();

// Where -00000-of-00000 stands in a name.
size_t find_shard(const std::string& name) {
  for (size_t of = name.find("-of-", 6); of != std::string::npos; of = name.find("-of-", of + 1)) {
    if (fnmatch(kShard, name.substr(of - 6, kShardSize).c_str(), 0) == 0) return of - 6;
  }
  return std::string::npos;
}

// data/SPLIT-00000-of-00003.parquet, as push_to_hub writes them.
SplitLists sharded_patterns(const std::string& folder, const std::vector<File>& files) {
  SplitLists patterns;
  const Parts any = parts_of(fs::path(folder) / str("data/*", kShard, "*.*"));
  for (const File& file : files) {
    if (!matches(any, file.parts)) continue;
    const std::string split = file.parts.back().substr(0, find_shard(file.parts.back()));
    patterns[split] = {str("data/", split, kShard, "*.*")};
  }
  return patterns;
}

// In each form, @ stands for a word that names the split, and | for what may border on it.
SplitLists keyword_patterns(std::initializer_list<std::string_view> forms) {
  static const SplitLists keywords{{"train", {"train", "training"}},
                                   {"validation", {"validation", "valid", "dev", "val"}},
                                   {"test", {"test", "testing", "eval", "evaluation"}}};
  SplitLists patterns;
  for (const auto& [split, words] : keywords) {
    for (const std::string& word : words) {
      for (const std::string_view form : forms) {
        std::string& pattern = patterns[split].emplace_back();
        for (const char letter : form) pattern += letter == '@' ? word : letter == '|' ? "[-._ 0-9]" : str(letter);
      }
    }
  }
  return patterns;
}

}  // namespace

SplitLists files_by_split(const Subset& subset, const std::vector<std::string>& files) {
  std::vector<File> data;
  for (const std::string& name : files) {
    if (format_of(name) != Format::none) data.push_back({name, parts_of(name)});
  }
  if (!subset.patterns.empty()) return resolve(subset.patterns, subset.folder, data);
  const std::array rules{sharded_patterns(subset.folder, data),
                         keyword_patterns({"**/@/**", "**/@|*/**", "**/*|@/**", "**/*|@|*/**"}),
                         keyword_patterns({"**/@|*", "**/*|@|*"}), SplitLists{{"train", {"**"}}}};
  for (const SplitLists& patterns : rules) {
    SplitLists splits = resolve(patterns, subset.folder, data);
    std::erase_if(splits, [](const auto& split) { return split.second.empty(); });
    if (!splits.empty()) return splits;
  }
  return {};
}

bool is_columnar(const std::string& file) { return format_of(file) >= Format::arrow; }

bool lacks_shards(const std::vector<std::string>& files) {
  std::map<std::pair<std::string, int>, int> present;  // by the start of their names, and their total
  for (const std::string& file : files) {
    const size_t at = find_shard(file);
    if (at != std::string::npos) ++present[{file.substr(0, at), std::stoi(file.substr(at + kShardSize - 5, 5))}];
  }
  return std::ranges::any_of(present, [](const auto& series) { return series.second < series.first.second; });
}

}  // namespace longhaul::data::repository

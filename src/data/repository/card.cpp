#include "data/repository/card.hpp"

#include <yaml-cpp/yaml.h>

#include <optional>
#include <utility>

#include "longhaul/base/error.hpp"

#include "data/readers/bytes.hpp"

namespace longhaul::data::repository {
namespace {

constexpr size_t kMostBytes = size_t{32} << 20U;  // of what is read, since aliases can expand without bound
constexpr int kDeepestMerge = 32;

class CardReader {
 public:
  explicit CardReader(std::string source) : source_(std::move(source)) {}

  std::vector<Subset> subsets(const YAML::Node& card) {
    std::vector<Subset> found;
    if (!card.IsMap()) return found;
    const YAML::Node configs = member(card, "configs");
    if (!configs.IsNull() && !configs.IsSequence()) reject("configs must be a list");
    for (const YAML::Node& config : configs) found.push_back(subset(config));
    return found;
  }

 private:
  [[noreturn]] void reject(const std::string& why) const { refuse(source_, ": ", why); }

  void count(size_t bytes) {
    bytes_ += bytes + sizeof(std::string);
    if (bytes_ > kMostBytes) reject("configs, with its aliases written out, is past " + format_bytes(kMostBytes));
  }

  // As PyYAML reads it: the last of that name, or else the first in what `<<` merges. Null if there is none.
  YAML::Node member(const YAML::Node& mapping, const std::string& key, int depth = 0) {
    if (!mapping.IsMap()) reject("each entry of configs must be a mapping");
    if (depth > kDeepestMerge) reject(str("<< merges more than ", kDeepestMerge, " levels deep"));
    count(0);
    std::optional<YAML::Node> own, merged;  // assigning to a Node would change the document
    for (const auto& entry : mapping) {
      count(0);
      if (entry.first.Scalar() == key) own.emplace(entry.second);
      if (entry.first.Scalar() == "<<") merged.emplace(entry.second);
    }
    if (own || !merged) return own.value_or(YAML::Node(YAML::NodeType::Null));
    if (!merged->IsSequence()) return member(*merged, key, depth + 1);
    for (const YAML::Node& other : std::as_const(*merged)) {
      if (YAML::Node found = member(other, key, depth + 1); !found.IsNull()) return found;
    }
    return YAML::Node(YAML::NodeType::Null);
  }

  std::string word(const YAML::Node& node, const std::string& key) {
    if (!node.IsScalar()) reject(str("in configs, ", key, " must be text"));
    count(node.Scalar().size());
    return node.Scalar();
  }

  void add_patterns(const YAML::Node& paths, std::vector<std::string>& patterns) {
    if (!paths.IsSequence()) return patterns.push_back(word(paths, "a path"));
    for (const YAML::Node& path : paths) patterns.push_back(word(path, "a path"));
  }

  SplitLists patterns(const YAML::Node& files) {
    SplitLists splits;
    if (files.IsMap()) {
      for (const auto& entry : files) add_patterns(entry.second, splits[word(entry.first, "a split")]);
    } else if (files.IsSequence()) {
      for (const YAML::Node& item : files) {
        const std::string split = item.IsMap() ? word(member(item, "split"), "split") : "train";
        add_patterns(item.IsMap() ? member(item, "path") : item, splits[split]);
      }
    } else if (!files.IsNull()) {
      add_patterns(files, splits["train"]);
    }
    return splits;
  }

  Subset subset(const YAML::Node& config) {
    const YAML::Node folder = member(config, "data_dir"), is_default = member(config, "default");
    return {.name = word(member(config, "config_name"), "config_name"),
            .folder = folder.IsNull() ? "" : word(folder, "data_dir"),
            .patterns = patterns(member(config, "data_files")),
            .is_default = is_default.as<bool>(false)};
  }

  std::string source_;
  size_t bytes_ = 0;
};

}  // namespace

std::string front_matter(std::string readme, const std::string& source) {
  Bytes bytes(decoded(memory_source(std::move(readme)), source), source);
  const auto next_line = [&] {
    std::string line;
    bytes.copy_line(line, bytes.line());
    bytes.take_line_end();
    return line;
  };
  const auto is_fence = [](const std::string& line) { return line.starts_with("---") && trimmed(line) == "---"; };
  bytes.skip_blanks();
  std::string yaml(bytes.line(), '\n');  // so that lines keep their numbers
  if (!is_fence(next_line())) return "";
  while (bytes.peek() != Bytes::kEnd) {
    const std::string line = next_line();
    if (is_fence(line)) return yaml;
    yaml += line + '\n';
  }
  // Without its configs, the files of all subsets would pass for one.
  if (yaml.find("\nconfigs:") != std::string::npos) refuse(source, ": a line of --- must end the YAML at its top");
  return "";
}

std::vector<Subset> parse_subsets(const std::string& yaml, const std::string& source) {
  try {
    return CardReader(source).subsets(YAML::Load(yaml));
  } catch (const YAML::Exception& error) {
    refuse(source, " line ", error.mark.line + 1, " is not valid YAML: ", error.msg);
  }
}

}  // namespace longhaul::data::repository

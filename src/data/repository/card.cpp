#include "data/repository/card.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::data::repository {
namespace {

constexpr size_t kMostBytes = size_t{32} << 20U;  // of what is read, since aliases can expand without bound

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

  // Null if there is none.
  YAML::Node member(const YAML::Node& mapping, const std::string& key) {
    if (!mapping.IsMap()) reject("each entry of configs must be a mapping");
    for (const auto& entry : mapping) {
      count(0);
      if (entry.first.Scalar() == key) return entry.second;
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

std::string front_matter(std::string readme) {
  if (readme.starts_with("\xEF\xBB\xBF")) readme.erase(0, 3);
  const auto is_fence = [](const std::string& line) {
    return line.starts_with("---") && line.find_first_not_of(" \t\r", 3) == std::string::npos;
  };
  std::istringstream lines(readme);
  std::string line, yaml = "\n";  // so that lines keep their numbers
  if (!std::getline(lines >> std::ws, line) || !is_fence(line)) return "";
  while (std::getline(lines, line)) {
    if (is_fence(line)) return yaml;
    yaml += line + '\n';
  }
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

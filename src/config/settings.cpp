#include "config/settings.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "longhaul/base/error.hpp"

#include "config/bindings.hpp"

namespace longhaul {
namespace {

constexpr int kMostNodes = 100000, kMostDepth = 32;  // aliases can expand without bound, or refer to themselves

Json typed_scalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() == "!") return text;  // quoted
  if (const std::optional<double> number = bind::parse_real(text)) {
    const bool whole = text.find_first_of(".eE") == std::string::npos && std::abs(*number) < 0x1p53;
    return whole ? Json(static_cast<int64_t>(*number)) : Json(*number);
  }
  if (const std::optional<bool> truth = bind::parse_boolean(text)) return *truth;
  return text;
}

class Converter {
 public:
  explicit Converter(std::string origin) : origin_(std::move(origin)) {}

  Json convert(const YAML::Node& node, bool typed = false, int depth = 0) {
    if (++nodes_ > kMostNodes || depth > kMostDepth) refuse(origin_, ": the value is too large or too deeply nested");
    if (node.IsScalar()) return typed ? typed_scalar(node) : Json(node.Scalar());
    Json result;
    if (node.IsSequence()) {
      result = Json::array();
      for (const YAML::Node& item : node) result.push_back(convert(item, typed, depth + 1));
    } else if (node.IsMap()) {
      result = Json::object();
      for (const auto& entry : node) {
        if (result.contains(entry.first.Scalar())) refuse(origin_, ": ", entry.first.Scalar(), " is given twice");
        result[entry.first.Scalar()] = convert(entry.second, true, depth + 1);
      }
    }
    return result;
  }

 private:
  std::string origin_;
  int nodes_ = 0;
};

bool is_flag(const std::string& word) { return word.starts_with("--") && word.size() > 2; }

// Whether a flag that already has `count` values takes `word` as the next.
bool takes(const std::string& name, size_t count, const std::string& word) {
  if (is_flag(word) || name == "json" || name == "help") return false;
  const Key* key = find_key(name);
  const Arity arity = key != nullptr ? key->binding.arity : Arity::one;
  if (arity == Arity::one || arity == Arity::object) return count == 0;
  if (word.ends_with(".yaml") || word.ends_with(".yml")) return false;  // the config, after a list or a bare flag
  return arity == Arity::list || count == 0;
}

}  // namespace

std::vector<Setting> read_settings(const std::string& yaml_file) {
  if (std::filesystem::is_directory(yaml_file)) refuse(yaml_file, " is a directory; give a YAML config file");
  std::ifstream in(yaml_file, std::ios::binary);
  if (!in) refuse("cannot read the config ", yaml_file, ": ", std::strerror(errno));
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(in);
  } catch (const YAML::Exception& error) {
    refuse(yaml_file, " line ", error.mark.line + 1, " is not valid YAML: ", error.msg);
  }
  std::vector<Setting> settings;
  std::set<std::string> seen;
  for (const YAML::Node& document : documents) {
    if (!document.IsMap() && !document.IsNull()) refuse(yaml_file, " must hold lines of the form `key: value`");
    for (const auto& entry : document) {
      const std::string origin = str(yaml_file, " line ", entry.first.Mark().line + 1);
      if (!seen.insert(entry.first.Scalar()).second) refuse(origin, ": ", entry.first.Scalar(), " is given twice");
      settings.push_back({entry.first.Scalar(), Converter(origin).convert(entry.second), origin});
    }
  }
  return settings;
}

std::vector<Setting> flag_settings(const CommandLine& line) {
  std::vector<Setting> settings;
  for (const auto& [name, words] : line.flags) {
    const Key* key = find_key(name);
    const Arity arity = key != nullptr ? key->binding.arity : Arity::one;
    Setting setting{name, words.empty() ? Json("true") : Json(words.front()), "command line"};
    if (key != nullptr && words.empty() && arity != Arity::boolean) refuse("--", name, " needs a value");
    if (arity == Arity::list) setting.value = words;
    if (arity == Arity::object) {
      try {
        setting.value = Converter("--" + name).convert(YAML::Load(words.front()));
      } catch (const YAML::Exception& error) {
        refuse("--", name, " is not valid JSON or YAML: ", error.msg);
      }
    }
    settings.push_back(std::move(setting));
  }
  return settings;
}

CommandLine split_command_line(const std::vector<std::string>& arguments) {
  CommandLine line;
  for (size_t at = 0; at < arguments.size(); ++at) {
    const std::string& word = arguments[at];
    if (!is_flag(word)) {
      line.positional.push_back(word);
      continue;
    }
    const size_t equals = word.find('=');
    std::string name = word.substr(2, equals - 2);
    std::ranges::replace(name, '-', '_');
    std::vector<std::string>& values = line.flags[name] = {};  // the last of a repeated flag wins
    if (equals != std::string::npos) values.push_back(word.substr(equals + 1));
    while (at + 1 < arguments.size() && takes(name, values.size(), arguments[at + 1])) {
      values.push_back(arguments[++at]);
    }
  }
  return line;
}

std::optional<std::string> CommandLine::take(const std::string& name) {
  const auto flag = flags.extract(name);
  if (flag.empty()) return std::nullopt;
  return flag.mapped().empty() ? "true" : flag.mapped().front();
}

}  // namespace longhaul

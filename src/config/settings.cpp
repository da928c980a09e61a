#include "config/settings.hpp"

#include <algorithm>

#include "longhaul/base/error.hpp"

#include "config/config_text.hpp"
#include "config/keys.hpp"
#include "config/ms_swift_keys.hpp"
#include "config/yaml.hpp"

namespace longhaul {
namespace {

bool is_flag(const std::string& word) { return word.starts_with("--") && word.size() > 2; }

// Nothing for a flag that is a command's own, or unknown.
std::optional<Arity> arity_of(const std::string& name) {
  if (const Key* key = find_key(name)) return key->binding.arity;
  if (name == ms_swift::kSchedulerArguments) return Arity::object;
  if (const ms_swift::Spelling* spelling = ms_swift::find_spelling(name)) return find_key(spelling->key)->binding.arity;
  if (ms_swift::takes_a_list(name)) return Arity::list;
  if (ms_swift::find_ignored(name) != nullptr) return Arity::boolean;
  return std::nullopt;
}

// Of `generate` and `sweep`: lists, to which each repetition adds.
bool gathers(const std::string& name) { return name == "image" || name == "sweep"; }

// Whether a flag that already has `count` values takes `word` as the next.
bool takes(const std::string& name, size_t count, const std::string& word) {
  if (is_flag(word) || name == "json" || name == "help") return false;
  const Arity arity = gathers(name) ? Arity::list : arity_of(name).value_or(Arity::one);
  if (arity == Arity::one || arity == Arity::object) return count == 0;
  if (word.ends_with(".yaml") || word.ends_with(".yml")) return false;  // the config, after a list or a bare flag
  return arity == Arity::list || count == 0;
}

}  // namespace

std::string Setting::written_value() const {
  constexpr size_t most_bytes = 200;
  const std::string text = value.is_null() ? "empty" : value.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.size() > most_bytes ? "this long value" : text;
}

std::string written_name(const std::vector<Setting>& settings, const std::string& key) {
  const auto last = std::ranges::find(settings.rbegin(), settings.rend(), key, &Setting::name);
  return last != settings.rend() ? last->written_name() : key;
}

std::vector<Setting> read_settings(const std::string& yaml_file) {
  return parse_yaml_settings(read_config_text(yaml_file), yaml_file);
}

std::vector<Setting> flag_settings(const CommandLine& line) {
  std::vector<Setting> settings;
  for (const auto& [name, words] : line.flags) {
    const Arity arity = arity_of(name).value_or(Arity::boolean);
    if (words.empty() && arity != Arity::boolean) refuse("--", name, " needs a value");
    Setting setting{name, words.empty() ? Json("true") : Json(words.front()), "command line"};
    if (arity == Arity::list) setting.value = words;
    if (arity == Arity::object) setting.value = parse_yaml_value(words.front(), "--" + name);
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
    std::vector<std::string>& values = line.flags[name];
    if (!gathers(name)) values.clear();  // the last of a repeated flag wins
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

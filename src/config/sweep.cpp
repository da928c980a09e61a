#include "longhaul/config/sweep.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <iterator>
#include <set>
#include <sstream>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"

#include "config/keys.hpp"

namespace longhaul {
namespace {

constexpr size_t kMostVariants = 1000;  // as Slurm's usual limit on an array
constexpr size_t kLongestValue = 48, kLongestName = 250;

struct Axis {
  std::string key;
  std::vector<std::string> values;
};

// At the commas outside brackets, so that a value may be a mapping.
std::vector<std::string> split_values(std::string_view text) {
  std::vector<std::string> values(1);
  int depth = 0;
  for (const char letter : text) {
    depth += (letter == '{' || letter == '[' ? 1 : 0) - (letter == '}' || letter == ']' ? 1 : 0);
    if (letter == ',' && depth == 0) {
      values.emplace_back();
    } else {
      values.back() += letter;
    }
  }
  for (std::string& value : values) value = std::string(trimmed(value));
  return values;
}

Axis parse_axis(const std::string& word) {
  const size_t equals = word.find('=');
  Axis axis{.key = std::string(trimmed(std::string_view(word).substr(0, equals)))};
  if (equals != std::string::npos) axis.values = split_values(std::string_view(word).substr(equals + 1));
  if (axis.key.empty() || axis.values.empty() || std::ranges::count(axis.values, "") > 0) {
    refuse("--sweep takes KEY=VALUE,VALUE,... as one word, such as learning_rate=1e-4,3e-4, not ", word);
  }
  std::ranges::replace(axis.key, '-', '_');
  if (axis.key == "output_dir") refuse("--sweep: each run gets a directory in output_dir, so that cannot be swept");
  if (std::set(axis.values.begin(), axis.values.end()).size() < axis.values.size()) {
    refuse("--sweep: ", axis.key, " has a value twice");
  }
  return axis;
}

// It depends on the value alone, so that a run keeps its directory when the list grows.
std::string as_file_name(const std::string& value) {
  std::string name = value.substr(value.size() - std::min(value.size(), kLongestValue));
  const auto is_odd = [](unsigned char letter) {
    return std::isalnum(letter) == 0 &&
           std::string_view("._+-").find(static_cast<char>(letter)) == std::string_view::npos;
  };
  std::ranges::replace_if(name, is_odd, '_');
  return name == value ? name : str(name, '-', Hasher().field(value).hex().substr(0, 6));
}

// The items of a list stand apart by spaces.
std::vector<std::string> as_words(const std::string& key, const std::string& value) {
  const Key* known = find_key(key);
  if (known == nullptr || known->binding.arity != Arity::list) return {value};
  if (value.starts_with('[')) refuse("--sweep: put spaces between the items of a list, and no brackets, not ", value);
  std::istringstream in(value);
  return {std::istream_iterator<std::string>(in), {}};
}

}  // namespace

std::vector<Variant> sweep_variants(CommandLine line) {
  const auto flag = line.flags.extract("sweep");
  if (flag.empty() || flag.mapped().empty()) refuse("give the values to try, as in --sweep learning_rate=1e-4,3e-4");
  std::vector<Variant> variants{{.line = std::move(line)}};
  std::set<std::string> keys;
  for (const std::string& word : flag.mapped()) {
    const Axis axis = parse_axis(word);
    if (!keys.insert(axis.key).second) refuse("--sweep: ", axis.key, " is given twice; put its values in one list");
    if (variants.size() * axis.values.size() > kMostVariants)
      refuse("--sweep gives more than ", kMostVariants, " runs");
    for (const Variant& so_far : std::exchange(variants, {})) {
      for (const std::string& value : axis.values) {
        Variant& variant = variants.emplace_back(so_far);
        variant.name += str(variant.name.empty() ? "" : ",", axis.key, '=', as_file_name(value));
        variant.line.flags[axis.key] = as_words(axis.key, value);
      }
    }
  }
  const std::filesystem::path parent = load_config(variants.front().line).output_dir;
  if (parent.empty()) refuse("output_dir is not set; give the directory in which each run of the sweep gets its own");
  for (Variant& variant : variants) {
    if (variant.name.size() > kLongestName) refuse("--sweep: ", variant.name, " is too long for a directory's name");
    variant.line.flags["output_dir"] = {(parent / variant.name).string()};
  }
  return variants;
}

bool is_variant_name(const std::string& name) {
  const size_t equals = name.find('=');
  return equals != std::string::npos && equals > 0 && !name.starts_with('.');
}

}  // namespace longhaul

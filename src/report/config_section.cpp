#include "report/config_section.hpp"

#include <fstream>
#include <iomanip>

#include "longhaul/base/error.hpp"

#include "base/format_version.hpp"
#include "config/keys.hpp"

namespace longhaul::report {
namespace {

std::string shown(const Json& value, const std::string& separator) {
  if (value.is_string() ? value.get<std::string>().empty() : value.empty()) return "-";  // null is empty too
  if (value.is_string()) return value;
  if (value.is_number_float()) return str(std::setprecision(12), value.get<double>());
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(shown(item, separator));
  return join(items, separator);
}

Html area_card(const std::string& title, const Html& rows) {
  return rows.markup().empty() ? Html() : tag("div", "card", {tag("h3", "", {title}), tag("dl", "", {rows})});
}

}  // namespace

Json read_args(const std::filesystem::path& args_file) {
  Json args = json_or_null_from(str(std::ifstream(args_file).rdbuf()));
  if (!args.is_object()) return {};
  if (args[kVersionKey].is_number()) refuse_newer_format(args_file.string(), args[kVersionKey], kConfigFormatVersion);
  args.erase(kVersionKey);
  return args;
}

std::string shown_value(const std::string& key, const Json& value, const std::string& separator) {
  static const RunConfig defaults = default_config();
  const Key* known = find_key(key);
  const bool is_default = known != nullptr && known->binding.get(defaults) == value;
  return is_default && !known->default_value.empty() ? known->default_value : shown(value, separator);
}

Html config_section(const rundir::RunOverview& run) {
  Json args = read_args(run.args_file);
  if (args.is_null()) return tag("p", "card empty", {"args.json is missing or damaged"});
  const auto key_row = [&, &given = run.allocations.subject.given_keys](const std::string& name, const Json& value) {
    return tag("div", given && given->contains(name) ? "given" : "",
               {tag("dt", "", {name}), tag("dd", "", {shown_value(name, value, "\n")})});
  };
  Html areas, other_rows;
  for (const KeyArea& area : key_areas()) {
    Html rows;
    for (const Key& key : area.keys) {
      if (args.contains(key.name)) rows += key_row(key.name, args[key.name]);
      args.erase(key.name);
    }
    areas += area_card(area.title, rows);
  }
  for (const auto& entry : args.items()) other_rows += key_row(entry.key(), entry.value());
  return tag("div", "config", {areas, area_card("Other", other_rows)});
}

}  // namespace longhaul::report

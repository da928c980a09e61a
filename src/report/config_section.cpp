#include "report/config_section.hpp"

#include <fstream>

#include "longhaul/base/error.hpp"

#include "base/format_version.hpp"
#include "config/keys.hpp"

namespace longhaul::report {
namespace {

std::string shown(const Json& value) {
  if (value.is_string() ? value.get<std::string>().empty() : value.empty()) return "-";  // null is empty too
  if (value.is_string()) return value;
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(shown(item));
  return join(items, "\n");
}

Html key_row(const std::string& name, const Json& value, const Json& defaults) {
  const Key* key = find_key(name);
  const bool is_default = key != nullptr && defaults.at(name) == value;
  const std::string text = is_default && !key->default_value.empty() ? key->default_value : shown(value);
  return tag("div", is_default ? "" : "changed", {tag("dt", "", {name}), tag("dd", "", {text})});
}

Html area_card(const std::string& title, const Html& rows) {
  return rows.markup().empty() ? Html() : tag("div", "card", {tag("h3", "", {title}), tag("dl", "", {rows})});
}

}  // namespace

Html config_section(const std::filesystem::path& args_file) {
  Json args = json_or_null_from(str(std::ifstream(args_file).rdbuf()));
  if (!args.is_object()) return tag("p", "card empty", {"args.json is missing or damaged"});
  if (args[kVersionKey].is_number()) refuse_newer_format(args_file.string(), args[kVersionKey], kConfigFormatVersion);
  args.erase(kVersionKey);
  const Json defaults = Json::parse(to_json(default_config()));
  Html areas, other_rows;
  for (const KeyArea& area : key_areas()) {
    Html rows;
    for (const Key& key : area.keys) {
      if (args.contains(key.name)) rows += key_row(key.name, args[key.name], defaults);
      args.erase(key.name);
    }
    areas += area_card(area.title, rows);
  }
  for (const auto& entry : args.items()) other_rows += key_row(entry.key(), entry.value(), defaults);
  return tag("div", "config", {areas, area_card("Other", other_rows)});
}

}  // namespace longhaul::report

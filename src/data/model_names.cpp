#include "data/model_names.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/utf8.hpp"
#include "data/readers/raw_row.hpp"
#include "data/records/fields.hpp"

namespace longhaul::data {
namespace {

using Fillings = std::vector<std::pair<std::string_view, std::string>>;  // a placeholder, and what replaces it

bool has_chinese(const Json& value) {
  if (value.is_structured()) return std::ranges::any_of(value, has_chinese);
  if (!value.is_string()) return false;
  const std::string& text = value.get_ref<const std::string&>();
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    if (code >= 0x4E00 && code <= 0x9FFF) return true;
    at += size;
  }
  return false;
}

// ms-swift's own records say so in `tag`.
bool is_chinese(const Json& record) {
  const Json* tag = records::field(record, {"tag"});
  return tag != nullptr && (*tag == "zh" || *tag == "en") ? *tag == "zh" : has_chinese(record);
}

// In one pass, so that a name which looks like a placeholder stays as it is.
void fill(Json& value, const Fillings& fillings) {
  if (value.is_structured()) {
    for (Json& item : value) fill(item, fillings);
  }
  if (!value.is_string()) return;
  const std::string_view text = value.get_ref<const std::string&>();
  std::string filled;
  size_t copied = 0;
  for (size_t at = text.find("{{"); at != std::string_view::npos; at = text.find("{{", std::max(at + 1, copied))) {
    const auto is_here = [&](const auto& filling) { return text.substr(at).starts_with(filling.first); };
    const auto found = std::ranges::find_if(fillings, is_here);
    if (found == fillings.end()) continue;
    filled.append(text.substr(copied, at - copied)).append(found->second);
    copied = at + found->first.size();
  }
  if (copied > 0) value = filled.append(text.substr(copied));
}

// For a list that comes as JSON text.
Fillings escaped(Fillings fillings) {
  for (auto& [placeholder, name] : fillings) {
    const std::string quoted = Json(name).dump();
    name = quoted.substr(1, quoted.size() - 2);
  }
  return fillings;
}

}  // namespace

RawRecord with_model_names(RawRecord raw, const RunConfig& config) {
  if (!has_model_names(config) || (!raw.row && raw.json.find("{{") == std::string::npos)) return raw;
  Json record;
  try {
    record = records::fields_of(raw);
  } catch (const BadRecord&) {
    return raw;
  }
  const bool takes_first = is_chinese(record);
  Fillings fillings;
  for (const auto& [placeholder, names] :
       {std::pair("{{NAME}}", &config.model_name), std::pair("{{AUTHOR}}", &config.model_author)}) {
    if (!names->empty()) fillings.emplace_back(placeholder, takes_first ? names->front() : names->back());
  }
  for (auto& [name, value] : record.get_ref<Json::object_t&>()) {
    const bool is_json_text = value.is_string() && column_kind(plain_name(name)) == ColumnKind::list;
    fill(value, is_json_text ? escaped(fillings) : fillings);
  }
  return with_fields(raw, std::move(record));
}

void hash_model_names(const RunConfig& config, Hasher& hasher) {
  if (has_model_names(config)) hasher.field(Json::array({config.model_name, config.model_author}).dump());
}

}  // namespace longhaul::data

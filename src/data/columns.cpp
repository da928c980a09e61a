#include "longhaul/data/columns.hpp"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <map>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/json.hpp"
#include "data/readers/bytes.hpp"

namespace longhaul::data {
namespace {

// Where a field's name stands in a record, with its quotes.
struct Span {
  size_t begin = 0, end = 0;
  bool holds_null = false;
};

std::vector<Span> outermost_names(std::string_view json) {
  std::vector<Span> names;
  int64_t depth = 0;
  const auto after_blanks = [&](size_t at) {
    return json.substr(std::min(json.find_first_not_of(kBlanks, at), json.size()));
  };
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '{' || json[at] == '[') ++depth;
    if (json[at] == '}' || json[at] == ']') --depth;
    if (json[at] != '"') continue;
    const size_t begin = at;
    for (++at; at < json.size() && json[at] != '"';) at += json[at] == '\\' ? 2 : 1;
    const std::string_view rest = after_blanks(at + 1);
    if (depth != 1 || !rest.starts_with(':')) continue;
    names.push_back({begin, at + 1, after_blanks(json.size() - rest.size() + 1).starts_with("null")});
  }
  return names;
}

std::string unescaped(std::string_view literal) {
  if (literal.find('\\') != std::string_view::npos) {
    if (const Json name = json_or_null_from(literal); name.is_string()) return name.get<std::string>();
  }
  return std::string(literal.substr(1, literal.size() - 2));
}

}  // namespace

std::string plain_name(std::string_view name) {
  std::string out;
  bool gap = false;
  for (size_t at = 0; at < name.size(); ++at) {
    const std::string_view rest = name.substr(at);
    if (rest.starts_with("\xEF\xBB\xBF") || rest.starts_with("\xE2\x80\x8B")) {  // spaces of no width
      at += 2;
    } else if (rest.starts_with("\xC2\xA0")) {  // the space that does not break
      gap = true;
      ++at;
    } else if (kBlanks.find(name[at]) != std::string_view::npos) {
      gap = true;
    } else {
      if (std::exchange(gap, false) && !out.empty()) out += '_';
      out += name[at] == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(name[at])));
    }
  }
  return out;
}

struct Columns::Rename {
  std::string from, plain_from, to;
  std::atomic<bool> matched = false;
};

Columns::Columns(const std::string& json) {
  if (json.empty()) return;
  const Json given = json_from(json);
  if (given.empty()) return;
  renames_ = std::make_shared<std::vector<Rename>>(given.size());
  auto rename = renames_->begin();
  for (const auto& [from, to] : given.get_ref<const Json::object_t&>()) {
    if (!to.is_string() || plain_name(to.get<std::string>()).empty()) {
      refuse("columns: ", from, " must map to its new name, as in {question: query}, not to ", to.dump());
    }
    rename->from = from;
    rename->plain_from = plain_name(from);
    rename->to = plain_name(to.get<std::string>());
    ++rename;
  }
}

Columns::Rename* Columns::find(const std::string& field) const {
  if (empty()) return nullptr;
  auto found = std::ranges::find(*renames_, field, &Rename::from);
  if (found == renames_->end()) found = std::ranges::find(*renames_, plain_name(field), &Rename::plain_from);
  return found == renames_->end() ? nullptr : &*found;
}

std::string Columns::name_of(const std::string& field) const {
  const Rename* rename = find(field);
  return rename == nullptr ? field : rename->to;
}

std::vector<std::string> Columns::rename(std::vector<std::string> fields) const {
  std::map<std::string, std::string> taken_by;
  std::vector<std::string*> others;
  for (std::string& field : fields) {
    Rename* rename = find(field);
    if (rename == nullptr) {
      others.push_back(&field);
      continue;
    }
    rename->matched = true;
    if (rename->to == "_") {  // any number of fields may be left out
      field.clear();
      continue;
    }
    if (const auto [first, is_new] = taken_by.emplace(rename->to, field); !is_new) {
      refuse("columns gives both ", first->second, " and ", field, " the name ", rename->to, "; rename only one");
    }
    field = rename->to;
  }
  for (std::string* field : others) {
    if (!taken_by.empty() && taken_by.contains(plain_name(*field))) field->clear();
  }
  return fields;
}

void Columns::rename_in(std::string& json) const {
  if (empty()) return;
  const std::vector<Span> spans = outermost_names(json);
  std::vector<std::string> before;
  before.reserve(spans.size());
  for (const Span& span : spans) {
    before.push_back(span.holds_null ? ""
                                     : unescaped(std::string_view(json).substr(span.begin, span.end - span.begin)));
  }
  const std::vector<std::string> after = rename(before);
  if (after == before) return;

  std::string out;
  size_t copied = 0;
  for (size_t at = 0; at < spans.size(); ++at) {
    // Null counts as absent. Such a field loses its name, or it could overwrite one that has just been given it.
    if (after[at] == before[at] && !spans[at].holds_null) continue;
    out.append(json, copied, spans[at].begin - copied).append(Json(spans[at].holds_null ? "" : after[at]).dump());
    copied = spans[at].end;
  }
  json = std::move(out.append(json, copied));
}

std::vector<std::string> Columns::unmatched() const {
  std::vector<std::string> names;
  if (empty()) return names;
  for (const Rename& rename : *renames_) {
    if (!rename.matched) names.push_back(rename.from);
  }
  return names;
}

}  // namespace longhaul::data
